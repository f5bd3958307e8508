"""Supervised data for the warm start: each reply of a conversation becomes a turn."""

import logging

from agent_trainer.chat.messages import Message
from agent_trainer.chat.template import Chat
from agent_trainer.chat.transcript import Transcript
from agent_trainer.data.conversation_rows import Conversation, read_conversations
from agent_trainer.data.problems import Problems
from agent_trainer.errors import UserError
from agent_trainer.trajectory import UNPARSED, Episode, Group, Turn

_MAX_TOKENIZER_ROWS = 2048

_log = logging.getLogger(__name__)


def conversation_texts(data: str | None) -> list[str]:
    """The text of the first conversations, to fit a tokenizer to."""
    conversations = read_conversations(data)[:_MAX_TOKENIZER_ROWS] if data else []
    texts = [text for one in conversations for _, text in one.messages]
    thoughts = (thought for one in conversations for thought in one.reasoning.values())
    return texts + [f"<think>\n{thought}\n</think>\n\n" for thought in thoughts]


class ConversationSource:
    """Makes an episode of each conversation. Each reply gets the prompt it would have in RL."""

    def __init__(self, data: str, chat: Chat, max_tokens: int, seed: int) -> None:
        self._conversations = read_conversations(data)
        self._chat, self._max_tokens = chat, max_tokens
        self._order = Problems(range(len(self._conversations)), 0, seed)
        self._has_left_reasoning_out = False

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
        transcript, messages, turns = Transcript(self._chat), list[Message](), []
        for index, (role, text) in enumerate(conversation.messages):
            if role == "assistant":
                prompt = transcript.chat_prompt(messages, conversation.tools)
                if thought := conversation.reasoning.get(index):
                    text = self._after_reasoning(thought, text, prompt.piece.text)
                ids = transcript.add_written(text, prompt).ids
                if index not in conversation.untrained:
                    asked = prompt.piece
                    turns.append(Turn(asked.text, text, asked.ids, ids, action=UNPARSED))
            messages.append(Message(role, text))
        return tuple(turns)

    def _after_reasoning(self, thought: str, text: str, prompt: str) -> str:
        if not self._chat.format.reasoning.is_off_after(prompt):
            return self._chat.reasoning_block(thought) + text
        if not self._has_left_reasoning_out:
            self._has_left_reasoning_out = True
            _log.warning(
                "the reasoning_content of warm_start.data is not trained, since the chat template "
                "turns reasoning off: see model.template_args"
            )
        return text
