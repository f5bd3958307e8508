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
from agent_trainer.chat.syntaxes import THINK
from agent_trainer.errors import UserError, one_line
from agent_trainer.trajectory import Ids

# Placeholders, made of noncharacters, which Unicode reserves for this kind of use.
REPLY = "\ufdd0reply\ufdd0"
_UNMERGED = "\ufdd2"  # No vocabulary joins this character with the text after it.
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
        self._role_markers = self._unflagged_role_markers()
        markers = [*self.special, *self._role_markers, "\ufdd0", "\ufdd1"]
        self._markers = re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))))
        # SentencePiece adds a space to the start of a text, and drops one when it decodes. So a
        # piece from the middle of a prompt is encoded and decoded behind some other text.
        self._adds_space = "".join(tokenizer.tokenize("a")).startswith("\u2581")
        self._lead = self._ids("a", False) if self._adds_space else ()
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

    def piece(self, rendered: str, first: bool = False) -> Piece:
        """Encodes rendered text. `first` says that nothing comes before it in the prompt."""
        return joined(
            self._as_text(bytes.fromhex(part).decode())
            if n % 2
            else self.encode(part, False, first and n == 0)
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
        text = self.tokenizer.decode([*self._lead, *ids], clean_up_tokenization_spaces=False)
        return text.removeprefix("a") if self._adds_space else text

    def _unflagged_role_markers(self) -> list[str]:
        """The added tokens that separate turns, but that the tokenizer does not call special."""
        between = self.apply([ANY_QUESTION, ANY_REPLY, ANY_QUESTION]).rpartition(REPLY)[2]
        added = (token.content for token in self.tokenizer.added_tokens_decoder.values())
        tags = {text for text in added if text.startswith(("<", "[")) and text in between}
        return sorted(tags - {*self.special, THINK.open, THINK.close})

    def _as_text(self, marker: str) -> Piece:
        """The tokenizer can split only special tokens, so any other marker is given in parts."""
        parts = [marker[:1], marker[1:]] if marker in self._role_markers else [marker]
        return joined(self.encode(part, True, False) for part in parts)

    def _ids(self, text: str, as_text: bool) -> Ids:
        return tuple(
            self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=as_text)
        )

    def _encode(self, text: str, as_text: bool, first: bool) -> Piece:
        if surrogate := re.search("[\ud800-\udfff]", text):
            raise PromptError(f"the tokenizer cannot encode {surrogate[0]!a}: send valid Unicode")
        if self._adds_space and not first:
            ids = self._ids(_UNMERGED + text, as_text)[len(self._ids(_UNMERGED, as_text)) :]
        else:
            ids = self._ids(text, as_text)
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
