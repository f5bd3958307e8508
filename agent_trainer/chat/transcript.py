"""The prompts of one episode. Where a message repeats a reply, the sampled ids go back in."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agent_trainer.chat.messages import (
    Function,
    Message,
    read_json_calls,
    split_calls,
    with_calls,
    with_reasoning,
    without_tool_roles,
)
from agent_trainer.chat.renderer import Piece, joined
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.syntaxes import THINK
from agent_trainer.chat.template import Chat


@dataclass(frozen=True)
class Prompt:
    piece: Piece
    context: int | None = None  # A hash of its messages and tools. None for a text completion.
    tools: Sequence[Any] = ()
    newest: str = ""  # The text after the last reply in the prompt.


@dataclass(frozen=True)
class _Said:
    """A reply as later prompts hold it, with the tool calls that it made."""

    piece: Piece
    calls: tuple[Function, ...]


class Transcript:
    """What was said in one episode, in whatever order, by however many agents."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._anywhere: dict[str, _Said] = {}  # By the text that a caller would send back.
        self._in_context: dict[tuple[int | None, str], _Said] = {}  # Also by the prompt's hash.
        self._continued: dict[str, Piece] = {}  # Text completions, with their prompts.

    def chat_prompt(self, messages: Sequence[Message], tools: list[Any]) -> Prompt:
        """The known replies stay as they are, and the template renders what lies between them.

        So a prompt that adds messages to an earlier one also adds tokens to it, and changes none.
        """
        chat, tools_json = self._chat, json.dumps(tools)
        context = hash(tools_json)
        if tools:
            chat.check_reads_calls()
        if not chat.format.lists_tools:
            messages, tools_json = without_tool_roles(messages, tools), "[]"
        between: list[list[Message]] = [[]]
        replies: list[_Said | str] = []  # A str is an unknown reply, to be written with its calls.
        for message in messages:
            role, text = message
            if role == "assistant" and (reply := self._find(context, text)):
                replies.append(reply)
                between.append([])
                text = text.strip()
            else:
                between[-1].append(message)
            context = hash((context, role, text))
        pieces = [chat.opening(tuple(between[0]), tools_json)]
        system = chat.steering(tuple(between[0][:1])) if replies else ()
        for reply, later in zip(replies, between[1:], strict=True):
            said = self._written(reply, pieces[-1].text) if isinstance(reply, str) else reply
            pieces += [
                said.piece,
                chat.following(said.piece, said.calls, later, tools_json, system),
            ]
        return Prompt(joined(pieces), context, tools, pieces[-1].text)

    def text_prompt(self, text: str) -> Prompt:
        known = max(filter(text.startswith, self._continued), key=len, default="")
        start = self._continued.get(known, Piece("", ()))
        return Prompt(start + self._chat.raw(text[len(known) :], first=not start.ids))

    def add(self, prompt: Prompt, reply: Reply) -> None:
        """Remembers a sampled reply under each text that a caller may send back for it.

        That includes the text with and without the stop string that ended it.
        """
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
            content = self._chat.format.content(text, prompt.piece.text)
            reading = self._chat.format.read(text, prompt.piece.text, prompt.tools)
            said = _Said(piece, reading.calls)
            parts = self._chat.format.parts(reading.content, prompt.piece.text)
            for form in (
                with_calls(with_reasoning(*parts), reading.calls).strip(),
                content,
                content.strip(),
                with_calls(reading.content, reading.calls).strip(),
            ):
                self._anywhere[form] = self._in_context[prompt.context, form] = said

    def add_written(self, text: str, prompt: Prompt) -> Piece:
        """Remembers a reply that was not sampled, such as a teacher's, and returns its tokens."""
        said = self._written(text, prompt.piece.text)
        self._anywhere[text] = self._in_context[prompt.context, text] = said
        return said.piece

    def add_verbatim(self, text: str) -> None:
        """Remembers text that stands in for a reply, in prompts where no tools are called."""
        self._anywhere[text] = _Said(self._chat.written_reply(text), ())

    def _written(self, text: str, prompt: str) -> _Said:
        chat = self._chat
        if not chat.format.calls:
            return _Said(chat.written_reply(text, prompt=prompt), ())
        starts_thinking = chat.format.reasoning.is_open_after(prompt) and THINK.close in text
        reading = read_json_calls(text, starts_thinking)
        return _Said(chat.written_reply(reading.content, reading.calls, prompt), reading.calls)

    def _find(self, context: int, text: str) -> _Said | str | None:
        """The known reply that an assistant's message repeats, even if it was stripped or moved.

        An unknown reply gives None, and is left to the template. If it has calls that need the
        model's own syntax, its text is returned instead.
        """
        forms = text, text.strip()
        in_place = (self._in_context.get((context, form)) for form in forms)
        if said := next(filter(None, (*in_place, *map(self._anywhere.get, forms))), None):
            return said
        return text if self._chat.format.calls and split_calls(text)[1] else None

    def _cut(self, reply: Piece, text: str) -> Piece:
        """The sampled ids as far as they spell `text`. Part of a last token is encoded anew."""
        ids = reply.ids
        while not text.startswith(spelt := self._chat.decode(ids)):
            ids = ids[:-1]
        return Piece(spelt, ids) + self._chat.text(text[len(spelt) :])
