"""The prompts of one episode. Where a message repeats a reply, the sampled ids go back in."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agent_trainer.chat.messages import Message, split_calls, with_calls, without_tool_roles
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.template import Chat, Piece, joined
from agent_trainer.seeds import derive_seed


@dataclass(frozen=True)
class Prompt:
    piece: Piece
    context: int | None = None  # A digest of its messages and tools. None for a text completion.


class Transcript:
    """What was said in one episode, in whatever order, by however many agents."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._anywhere: dict[str, Piece] = {}  # By the text that a caller would send back.
        self._in_context: dict[tuple[int | None, str], Piece] = {}  # With what came before it.
        self._continued: dict[str, Piece] = {}  # Text completions, with their prompts.

    def chat_prompt(self, messages: Sequence[Message], tools: list[Any]) -> Prompt:
        """The known replies stay as they are, and the template renders what lies between them.

        So a prompt that adds messages to an earlier one also adds tokens to it, and changes none.
        """
        chat, tools_json = self._chat, json.dumps(tools)
        context = derive_seed(tools_json)
        if not chat.knows_tools:
            messages, tools_json = without_tool_roles(messages, tools), "[]"
        between: list[list[Message]] = [[]]
        replies: list[Piece] = []
        for message in messages:
            role, text = message
            if role == "assistant" and (reply := self._find(context, text)):
                replies.append(reply)
                between.append([])
                text = text.strip()
            else:
                between[-1].append(message)
            context = derive_seed(context, role, text)
        pieces = [chat.opening(tuple(between[0]), tools_json)]
        for reply, following in zip(replies, between[1:], strict=True):
            pieces += [reply, chat.after(reply, chat.bridge(tuple(following)))]
        return Prompt(joined(pieces), context)

    def text_prompt(self, text: str) -> Prompt:
        known = max(filter(text.startswith, self._continued), key=len, default="")
        start = self._continued.get(known, Piece("", ()))
        return Prompt(start + self._chat.raw(text[len(known) :], first=not start.ids))

    def add(self, prompt: Prompt, reply: Reply) -> None:
        """A caller may send a reply back with the string that stopped it, or without."""
        whole_text, whole = self._chat.sampled_reply(reply.ids)
        bare = reply.text.removesuffix(reply.stop)
        for text in dict.fromkeys([bare, bare + reply.stop]):
            if prompt.context is None:  # Its stop token counts only if the caller writes it too.
                for form in (text, whole.text):
                    self._continued[prompt.piece.text + form] = prompt.piece + self._cut(
                        whole, form
                    )
                continue
            piece = whole if text == whole_text else self._cut(whole, text)
            for form in (text, text.strip(), with_calls(*split_calls(text)).strip()):
                self._anywhere[form] = self._in_context[prompt.context, form] = piece

    def add_written(self, text: str) -> Piece:
        """For a reply that was not sampled, such as a teacher's. Returns its tokens."""
        self._anywhere[text] = piece = self._chat.written_reply(text)
        return piece

    def _find(self, context: int, text: str) -> Piece | None:
        """The reply that a caller means. It may have stripped the text, or moved the message."""
        forms = text, text.strip()
        in_place = (self._in_context.get((context, form)) for form in forms)
        return next(filter(None, (*in_place, *map(self._anywhere.get, forms))), None)

    def _cut(self, reply: Piece, text: str) -> Piece:
        """The sampled ids as far as they spell `text`. A last token that is cut in two is new."""
        ids = reply.ids
        while not text.startswith(spelt := self._chat.decode(ids)):
            ids = ids[:-1]
        return Piece(spelt, ids) + self._chat.text(text[len(spelt) :])
