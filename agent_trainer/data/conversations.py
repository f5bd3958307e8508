"""Supervised data for the warm start: conversations in the usual chat format."""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_trainer.chat.messages import Message, read_messages
from agent_trainer.chat.template import Chat
from agent_trainer.chat.transcript import Transcript
from agent_trainer.data.problems import Problems
from agent_trainer.errors import UserError
from agent_trainer.trajectory import UNPARSED, Episode, Group, Turn
from envs.tables import read_rows

_COLUMNS = ("messages", "conversations", "conversation")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant"}  # As ShareGPT has them.
_MAX_TOKENIZER_ROWS = 2048


@dataclass(frozen=True)
class Conversation:
    place: str
    messages: list[Message]
    tools: list[Any]


@lru_cache(maxsize=1)
def read_conversations(data: str) -> list[Conversation]:
    try:
        rows = read_rows(data, None, "train", lambda names: "messages" in names)
        conversations = list(itertools.starmap(_conversation, rows))
    except ValueError as error:
        raise UserError(f"warm_start.data: {error}") from error
    if not conversations:
        raise UserError(f"warm_start.data: {data} holds no conversation")
    return conversations


def conversation_texts(data: str | None) -> list[str]:
    """To fit a tokenizer to."""
    conversations = read_conversations(data)[:_MAX_TOKENIZER_ROWS] if data else []
    return [text for one in conversations for _, text in one.messages]


class ConversationSource:
    """Each reply of the assistant is a turn, after the prompt that it would have in RL."""

    def __init__(self, data: str, chat: Chat, max_tokens: int, seed: int) -> None:
        self._conversations = read_conversations(data)
        self._chat, self._max_tokens = chat, max_tokens
        self._order = Problems(range(len(self._conversations)), 0, seed)

    async def group(self, index: int) -> Group:
        conversation = self._conversations[self._order.training(index).options["problem"]]
        try:
            turns, error = self._turns(conversation), None
        except UserError as fault:
            raise UserError(f"warm_start.data: {conversation.place} {fault}") from fault
        if (count := len(turns[-1].prompt_ids + turns[-1].reply_ids)) > self._max_tokens:
            error = f"{conversation.place} has {count} tokens: raise rollout.max_context_tokens"
        episode = Episode(str(index), conversation.place, turns, "terminated", error=error)
        return Group(str(index), "warm_start.data", (episode,))

    def _turns(self, conversation: Conversation) -> tuple[Turn, ...]:
        transcript, turns = Transcript(self._chat), []
        for index, (role, text) in enumerate(conversation.messages):
            if role == "assistant":
                prompt = transcript.chat_prompt(conversation.messages[:index], conversation.tools)
                ids = transcript.add_written(text, prompt).ids
                turns.append(Turn(prompt.piece.text, text, prompt.piece.ids, ids, action=UNPARSED))
        return tuple(turns)


def _conversation(place: str, row: dict[str, Any]) -> Conversation:
    given = next((row[name] for name in _COLUMNS if name in row), None)
    if not isinstance(given, list) or not all(isinstance(one, dict) for one in given):
        raise ValueError(f'{place} needs "messages": a list of objects with "role" and "content"')
    try:
        messages = read_messages(list(map(_renamed, given))) if given else []
    except ValueError as error:
        raise ValueError(f"{place} {error}") from error
    while messages and messages[-1][0] != "assistant":  # Nothing is learnt from what follows.
        messages.pop()
    if len(messages) < 2 or not messages[-1][1].strip():
        raise ValueError(
            f"{place} has no reply of the assistant to a prompt: add one, or remove it"
        )
    return Conversation(place, messages, row["tools"] if isinstance(row.get("tools"), list) else [])


def _renamed(message: dict[str, Any]) -> dict[str, Any]:
    message = {name.lower(): value for name, value in message.items()}
    role = str(message.get("role", message.get("from"))).lower()
    content = message.get("content", message.get("value"))
    content = str(content) if type(content) in (int, float) else content
    return message | {"role": _ROLES.get(role, role), "content": content}
