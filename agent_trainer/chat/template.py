"""Any model's chat template, as pieces of prompt that sampled replies fit between.

The template never sees a reply, so it cannot rewrite one, and no reply is encoded again.
"""

import json
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import groupby, takewhile
from typing import Any

from agent_trainer.chat.messages import Function, Message, without_tool_roles
from agent_trainer.chat.probing import find_format
from agent_trainer.chat.renderer import (
    ANY_QUESTION,
    ANY_REPLY,
    REPLY,
    Json,
    Piece,
    PieceCache,
    Renderer,
)
from agent_trainer.chat.syntaxes import THINK
from agent_trainer.chat.writing import reasoning_block, write_reply
from agent_trainer.errors import UserError
from agent_trainer.trajectory import Grammar, Ids


class Chat:
    """One model's chat template and tokenizer, with its reply format and stop tokens."""

    def __init__(
        self,
        tokenizer: Any,
        template_args: Mapping[str, Any] | None = None,
        end_ids: Iterable[int] = (),
    ) -> None:
        if not tokenizer.chat_template:
            raise UserError(
                "this tokenizer has no chat template: use an instruct model, "
                "or give a Jinja file as model.chat_template"
            )
        self._tokenizer, self._renderer = tokenizer, Renderer(tokenizer, template_args or {})
        self.opening = PieceCache(self._render_opening)
        self.bridge = PieceCache(self._render_bridge)
        self.sampled_reply = lru_cache(maxsize=4096)(self._sampled_reply)
        self.steering = lru_cache(maxsize=256)(self._steering)
        self._has_system_role = self._accepts_system_role()
        self._between = self._renderer.piece(self._after_reply([ANY_REPLY, ANY_QUESTION]))
        self._closer = self._first_marker(self._between)
        ends = [end for end in (self._closer, tokenizer.eos_token_id, *end_ids) if end is not None]
        self.format = find_format(self._renderer, [self.decode((end,)) for end in ends])
        self._call_end = self._renderer.piece(self.format.call_end).ids[-1:]
        self.stop_ids = self._stop_ids(ends)

    def check_reads_calls(self) -> None:
        """Raises `UserError` if the model's tool calls would never be recognised."""
        if self.format.unreadable is not None:
            raise UserError(
                "this model's chat template writes tool calls in a format that cannot be read "
                f"({self.format.unreadable!r}), so no tool would ever run: add a response_template "
                "to its tokenizer_config.json, or give a template that has no tool format as "
                "model.chat_template. See docs/chat-formats.md"
            )

    def following(
        self,
        reply: Piece,
        calls: Sequence[Function],
        messages: Sequence[Message],
        tools_json: str,
        system: tuple[Message, ...],
    ) -> Piece:
        """What follows a reply that made `calls`, up to where the next reply starts.

        `system` is what `steering` gave for the conversation.
        """
        results = list(takewhile(lambda message: message[0] == "tool", messages))
        answered = tuple(calls[: len(results)]) if self.format.calls else ()
        bridge = self.bridge(tuple(messages), answered, tools_json if answered else "[]", system)
        if not reply.ids or reply.ids[-1] not in self.stop_ids:
            return bridge
        # The bridge must not close the reply a second time. Some models end a call, or a last
        # reply, with another token than the one that the template writes in a history.
        closers = [reply.ids[-1]]
        if self._closer is not None and (answered or self._closer not in self.stop_ids):
            closers.append(self._closer)
        for closer in closers:
            before, _, rest = bridge.text.partition(self.decode((closer,)))
            if closer in bridge.ids and not before.strip():
                return Piece(rest, bridge.ids[bridge.ids.index(closer) + 1 :])
        return bridge

    def text(self, text: str) -> Piece:
        """Encodes plain text. A special token that it spells is encoded as ordinary text."""
        return self._renderer.piece(self._renderer.escape(text))

    def raw(self, text: str, first: bool) -> Piece:
        """Encodes part of a prompt that no template made. Special tokens in it stay special."""
        piece, start = self._renderer.encode(text, False, first), self._tokenizer.bos_token_id
        starts = first and self._tokenizer.encode("")[:1] == [start] and piece.ids[:1] != (start,)
        return Piece(text, (start, *piece.ids)) if starts else piece

    def grammar(self, text: str) -> Grammar:
        """A grammar in llguidance's Lark syntax, over this model's tokens."""
        return Grammar(text, self._packed_tokenizer, self.stop_ids)

    def with_markers_as_ids(self, text: str) -> list[str | int]:
        """A template's text in parts: the id of each added token, and the text between them."""
        parts: list[str | int] = []
        added = self._tokenizer.added_tokens_decoder
        for is_marker, run in groupby(self._renderer.piece(text).ids, added.__contains__):
            ids = tuple(run)
            parts += ids if is_marker else [self.decode(ids)]
        return parts

    @cached_property
    def _packed_tokenizer(self) -> bytes:
        return zlib.compress(self._tokenizer.backend_tokenizer.to_str().encode(), 1)

    def count_up_to(self, text: str, most: int) -> int:
        return self._renderer.count_up_to(text, most)

    def decode(self, ids: Ids) -> str:
        return self._renderer.decode(ids)

    def written_reply(
        self, content: str, calls: Sequence[Function] = (), prompt: str | None = None
    ) -> Piece:
        """A reply that was not sampled, such as the teacher's, with its stop token.

        It has the model's own markers for reasoning and for `calls`. Without a `prompt`, it is
        written to follow a user's message.
        """
        prompt = self._between.text if prompt is None else prompt
        text = write_reply(self._renderer, self.format, content, calls, prompt)
        end = self._call_end if calls else self.stop_ids[:1]
        return self._renderer.piece(text) + Piece(self.decode(end), end)

    def encode_output(self, output: str, prompt: str) -> Ids:
        """Encodes the recorded text of a reply, or of a reply's start, with no stop token."""
        own = self.format.reasoning
        if own != THINK and not own.is_off_after(prompt):  # Records always use `<think>` tags.
            output = output.replace(THINK.open, "" if own.is_open_after(prompt) else own.open, 1)
            output = output.replace(THINK.close, own.close + own.resume, 1)
        return self.raw(self.format.gap + output, first=False).ids

    def ended(self, ids: Ids, prompt: str, tools: Sequence[Any]) -> Ids:
        """Adds the stop token to a reply. Some models use a different one after a tool call."""
        has_calls = self.format.read(self.decode(ids), prompt, tools or None).calls
        return ids + ((self._call_end if has_calls else ()) or self.stop_ids[:1])

    def reasoning_block(self, thought: str) -> str:
        return reasoning_block(self._renderer, self.format.reasoning, thought)

    def _sampled_reply(self, ids: Ids) -> tuple[str, Piece]:
        """The reply's text without its stop token, and the reply as later prompts hold it."""
        body = ids[:-1] if ids[-1] in self.stop_ids else ids
        text = self.decode(body)
        return text, Piece(text + self.decode(ids[len(body) :]), ids)

    def _stop_ids(self, ends: list[int]) -> Ids:
        """The tokens that end a reply. The first is the one for a reply with no tool call.

        A token that also closes the reasoning is left out.
        """
        renderer, reasoning_end = self._renderer, self.format.reasoning.close
        if self._closer is not None and self.decode((self._closer,)) == reasoning_end:
            last = renderer.apply([ANY_QUESTION, ANY_REPLY], to_reply=False).rpartition(REPLY)[2]
            ends = [*renderer.piece(last).ids[:1], *ends]
        ends = [end for end in ends if self.decode((end,)) != reasoning_end]
        return tuple(dict.fromkeys([*ends, *self._call_end]))

    def _first_marker(self, piece: Piece) -> int | None:
        """The token that a piece starts with after any white space, if that is an added token."""
        first = next((index for index in piece.ids if self.decode((index,)).strip()), None)
        return first if first in self._tokenizer.added_tokens_decoder else None

    def _render_opening(self, messages: tuple[Message, ...], tools_json: str = "[]") -> Piece:
        """A prompt up to where its first reply starts. `opening` is this with a cache."""
        renderer, tools = self._renderer, json.loads(tools_json)
        if not messages:
            return renderer.piece(renderer.apply([ANY_REPLY], tools).partition(REPLY)[0], True)
        if not self._has_system_role and [role for role, _ in messages[:2]] == ["system", "user"]:
            messages = (Message("user", f"{messages[0][1]}\n\n{messages[1][1]}"), *messages[2:])
        return renderer.piece(renderer.apply(self._without_calls(messages), tools), True)

    def _render_bridge(
        self,
        messages: tuple[Message, ...],
        calls: tuple[Function, ...],
        tools_json: str,
        system: tuple[Message, ...],
    ) -> Piece:
        """The messages between one reply and the start of the next. `bridge` has a cache.

        The first messages are the results of `calls`, whose names and ids a template may repeat.
        """
        others = self._without_calls(messages[len(calls) :])
        if not calls:
            return self._renderer.piece(self._after_reply([ANY_REPLY, *others], None, system))
        results = [text for _, text in messages[: len(calls)]]
        exchange = self._renderer.exchange("", [(c, {"text": REPLY}) for c in calls], results)
        after = self._after_reply([*exchange, *others], json.loads(tools_json), system)
        return self._renderer.piece("".join(after.partition(self.format.call_end)[1:]))

    def _without_calls(self, messages: Sequence[Message]) -> list[Json]:
        """Escapes messages whose tool results answer no call that the template is given.

        A template with its own call syntax has no place for these, so they become user messages.
        """
        if self.format.calls:
            messages = without_tool_roles(messages, ())
        return self._renderer.escaped(messages)

    def _steering(self, first: tuple[Message, ...]) -> tuple[Message, ...]:
        """A conversation's first message, if it is a system message that changes later turns.

        SmolLM3's `/no_think` is one. A template that repeats the message there does not count.
        """
        if not (self._has_system_role and first and first[0][0] == "system"):
            return ()
        between = self._after_reply([ANY_REPLY, ANY_QUESTION], None, first)
        repeats = self._renderer.escape(first[0][1]).strip() in between
        return () if repeats or between == self._between.text else first

    def _after_reply(
        self, messages: list[Json], tools: Any = None, system: Sequence[Message] = ()
    ) -> str:
        conversation = [*self._renderer.escaped(system), ANY_QUESTION, *messages]
        _, found, after = self._renderer.apply(conversation, tools).rpartition(REPLY)
        if not found:
            raise UserError(
                "the chat template leaves out earlier replies: give another as model.chat_template"
            )
        return after

    def _accepts_system_role(self) -> bool:
        system = {"role": "system", "content": "Instructions."}
        try:
            return "Instructions." in self._renderer.apply([system, ANY_QUESTION])
        except UserError:  # If the template is broken altogether, the next use reports it.
            return False
