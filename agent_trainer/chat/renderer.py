"""Runs a chat template, and encodes what it writes. Special tokens inside a message stay text."""

import re
import unicodedata
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import jinja2

from agent_trainer.chat.messages import Function, Message
from agent_trainer.errors import UserError, one_line
from agent_trainer.trajectory import Ids

# Placeholders, made of noncharacters, which Unicode reserves for this kind of use.
REPLY = "\ufdd0reply\ufdd0"
_ESCAPED = re.compile("\ufdd1([0-9a-f]+)\ufdd1")

_COUNTED_CHARACTERS = 2**15
_KEPT_PIECES, _KEPT_CHARACTERS = 4096, 2**22
_CALL_ID = re.compile("[A-Za-z0-9]{9}")  # The strictest form that any template asks for.

Json = dict[str, Any]
ANY_QUESTION: Json = {"role": "user", "content": "x"}
ANY_REPLY: Json = {"role": "assistant", "content": REPLY}


class PromptError(UserError):
    """The template or the tokenizer cannot take these messages. Others may still be fine."""


@dataclass(frozen=True)
class Piece:
    """A stretch of a prompt or a reply, as both text and token ids."""

    text: str
    ids: Ids

    def __add__(self, other: "Piece") -> "Piece":
        return Piece(self.text + other.text, self.ids + other.ids)


def joined(pieces: Iterable[Piece]) -> Piece:
    pieces = list(pieces)
    return Piece("".join(p.text for p in pieces), tuple(chain(*(p.ids for p in pieces))))


class PieceCache:
    """An LRU cache of a function's pieces. It keeps some thousands, and more if they are short."""

    def __init__(self, function: Callable[..., Piece]) -> None:
        self._function, self._characters = function, 0
        self._pieces = OrderedDict[tuple[Any, ...], Piece]()

    def __call__(self, *args: Any) -> Piece:
        if (piece := self._pieces.pop(args, None)) is None:
            piece = self._function(*args)
            self._characters += len(piece.text)
        self._pieces[args] = piece
        while len(self._pieces) > _KEPT_PIECES and self._characters > _KEPT_CHARACTERS:
            self._characters -= len(self._pieces.popitem(last=False)[1].text)
        return piece


class Renderer:
    def __init__(self, tokenizer: Any, template_args: Mapping[str, Any]) -> None:
        self.tokenizer, self._args = tokenizer, dict(template_args)
        added = tokenizer.added_tokens_decoder.values()
        self.special = [token.content for token in added if token.special]
        markers = sorted([*self.special, "\ufdd0", "\ufdd1"], key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)))
        self.encode = PieceCache(self._encode)

    def apply(self, messages: Sequence[Json], tools: Any = None, to_reply: bool = True) -> str:
        """Renders the template. The caller escapes the messages, and this escapes the tools."""
        try:
            return self.tokenizer.apply_chat_template(
                list(messages),
                tokenize=False,
                add_generation_prompt=to_reply,
                **self._args | ({"tools": self.escape(tools)} if tools else {}),
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise PromptError(
                f"the chat template failed ({one_line(error)}): "
                "check model.chat_template and model.template_args"
            ) from error

    def escaped(self, messages: Iterable[Message]) -> list[Json]:
        return [{"role": role, "content": self.escape(text)} for role, text in messages]

    def exchange(
        self, content: str, calls: Sequence[tuple[Function, Json]], results: Sequence[str]
    ) -> list[Json]:
        """The template's messages for a reply that makes `calls`, and for the result of each.

        Each call comes with its arguments, which are already escaped.
        """
        reply: Json = {"role": "assistant", "content": content, "tool_calls": []}
        answers = []
        for number, ((call, arguments), result) in enumerate(zip(calls, results, strict=True)):
            name = self.escape(call.name)
            key = call.id if _CALL_ID.fullmatch(call.id) else f"call{number:05}"
            function = {"name": name, "arguments": arguments}
            reply["tool_calls"].append({"id": key, "type": "function", "function": function})
            answer = {"role": "tool", "name": name, "tool_call_id": key}
            answers.append(answer | {"content": self.escape(result)})
        return [reply, *answers]

    def escape(self, value: Any) -> Any:
        """Hide special tokens in text or in JSON data, so that they can be encoded as text."""
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.escape, value))
        if isinstance(value, str):
            return self._markers.sub(lambda match: f"\ufdd1{match[0].encode().hex()}\ufdd1", value)
        return value

    def piece(self, rendered: str) -> Piece:
        return joined(
            self.encode(bytes.fromhex(part).decode(), True) if n % 2 else self.encode(part, False)
            for n, part in enumerate(_ESCAPED.split(rendered))
        )

    def count_up_to(self, text: str, most: int) -> int:
        """About how many tokens a text has. Counting stops soon after `most`."""
        count = 0
        for start in range(0, len(text), _COUNTED_CHARACTERS):
            part = text[start : start + _COUNTED_CHARACTERS]
            count += len(self.tokenizer.encode(part, add_special_tokens=False, verbose=False))
            if count > most:
                break
        return count

    def decode(self, ids: Ids) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def _encode(self, text: str, as_text: bool) -> Piece:
        if surrogate := re.search("[\ud800-\udfff]", text):
            raise PromptError(f"the tokenizer cannot encode {surrogate[0]!a}: send valid Unicode")
        ids = tuple(
            self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=as_text)
        )
        decoded = self.decode(ids)
        if decoded != text and _essence(decoded) != _essence(text):
            lost = [c for c in text if _essence(c) not in _essence(decoded)] or [text[:40]]
            raise PromptError(
                f"the model's tokenizer cannot encode {lost[0]!r}: "
                "keep it out of the prompt and the observations, or use another model"
            )
        return Piece(text, ids)


def _essence(text: str) -> str:
    """The text without the differences that a tokenizer may normalise away harmlessly."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
