"""Prompts for a caller that sends text. Where it repeats a reply, the sampled ids go back in."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agent_trainer.gateway.generation import Reply
from agent_trainer.gateway.messages import split_calls, with_calls, without_tool_roles
from agent_trainer.rollout.chat import Chat, Piece, joined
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
        self._in_context: dict[tuple[int | None, str], tuple[Piece, Piece]] = {}
        self._continued: dict[str, Piece] = {}  # Text completions, with their prompts.

    def chat_prompt(self, messages: Sequence[tuple[str, str]], tools: list[Any]) -> Prompt:
        chat, native = self._chat, self._chat.knows_tools
        context = derive_seed(json.dumps(tools))
        given: list[tuple[str, str | None]] = []
        replies: list[tuple[Piece | None, Piece]] = []  # Each with its own prompt, if that is here.
        for role, text in messages if native else without_tool_roles(messages, tools):
            said = text.strip()
            if known := role == "assistant" and said in self._anywhere:
                replies.append(self._in_context.get((context, said), (None, self._anywhere[said])))
            given.append((role, None if known else text))
            context = derive_seed(context, role, said if known else text)
        first, *rest = chat.around_replies(given, tools if native else None)
        pieces = [first]
        for (own_prompt, reply), following in zip(replies, rest, strict=True):
            # A template may open a new reply differently from how it shows an old one.
            pieces = [own_prompt] if own_prompt else pieces
            pieces += [reply, chat.after(reply, following)]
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
            for form in (text.strip(), with_calls(*split_calls(text)).strip()):
                self._anywhere[form] = piece
                self._in_context[prompt.context, form] = prompt.piece, piece

    def _cut(self, reply: Piece, text: str) -> Piece:
        """The sampled ids as far as they spell `text`. A last token that is cut in two is new."""
        ids = reply.ids
        while not text.startswith(spelt := self._chat.decode(ids)):
            ids = ids[:-1]
        return Piece(spelt, ids) + self._chat.text(text[len(spelt) :])
