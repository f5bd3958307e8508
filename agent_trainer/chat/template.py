"""Any model's chat template, as pieces of prompt that sampled replies fit between.

The template never sees a reply, so it cannot rewrite one, and no reply is encoded again.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import jinja2

from agent_trainer.chat.messages import Message
from agent_trainer.errors import UserError, one_line
from agent_trainer.trajectory import Ids

# Stand-ins, made of noncharacters, which Unicode reserves for this kind of use.
_REPLY = "\ufdd0reply\ufdd0"
_ESCAPED = re.compile("\ufdd1([0-9a-f]+)\ufdd1")


@dataclass(frozen=True)
class Piece:
    text: str
    ids: Ids

    def __add__(self, other: "Piece") -> "Piece":
        return Piece(self.text + other.text, self.ids + other.ids)


def joined(pieces: Iterable[Piece]) -> Piece:
    pieces = list(pieces)
    return Piece("".join(p.text for p in pieces), tuple(chain(*(p.ids for p in pieces))))


class Chat:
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
        self._tokenizer, self._args = tokenizer, dict(template_args or {})
        added = tokenizer.added_tokens_decoder
        self._special = {index: token.content for index, token in added.items() if token.special}
        markers = sorted([*self._special.values(), "\ufdd0", "\ufdd1"], key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)))
        self.opening = lru_cache(maxsize=4096)(self._render_opening)
        self.bridge = lru_cache(maxsize=4096)(self._render_bridge)
        self.sampled_reply = lru_cache(maxsize=4096)(self._sampled_reply)
        self._plain = lru_cache(maxsize=4096)(self._encode)
        self._has_system_role = self._accepts_system_role()
        # What the template closes a reply with, if that is a special token, also stops sampling.
        following = self.bridge((Message("user", "x"),)).ids
        closers = [index for index in following if self.decode((index,)).strip()][:1]
        ends = [*(i for i in closers if i in added), tokenizer.eos_token_id, *end_ids]
        self.stop_ids: Ids = tuple(dict.fromkeys(end for end in ends if end is not None))

    def after(self, reply: Piece, following: Piece) -> Piece:
        """What follows a reply, without a first part that would close the reply a second time."""
        last = reply.ids[-1] if reply.ids else None
        if last is not None and last in self.stop_ids and last in following.ids:
            count = following.ids.index(last) + 1
            before, _, rest = following.text.partition(self.decode((last,)))
            if not before.strip():
                return Piece(rest, following.ids[count:])
        return following

    @property
    def knows_tools(self) -> bool:
        """Whether the template itself asks for JSON inside `<tool_call>` tags."""
        template = str(self._tokenizer.chat_template)
        return "<tool_call>" in template and "<function=" not in template

    def text(self, text: str) -> Piece:
        """Special tokens in it stay text."""
        return self._piece(self._escape(text))

    def raw(self, text: str, first: bool) -> Piece:
        """Part of a prompt that no template made. Special tokens in it count as such."""
        piece, start = self._plain(text, False), self._tokenizer.bos_token_id
        starts = first and self._tokenizer.encode("")[:1] == [start] and piece.ids[:1] != (start,)
        return Piece(text, (start, *piece.ids)) if starts else piece

    def _sampled_reply(self, ids: Ids) -> tuple[str, Piece]:
        """The reply's text without its stop token, and the reply as later prompts hold it."""
        body = ids[:-1] if ids[-1] in self.stop_ids else ids
        text = self.decode(body)
        return text, Piece(text + self.decode(ids[len(body) :]), ids)

    def written_reply(self, text: str) -> Piece:
        """A reply that was not sampled, such as the teacher's, with its stop token."""
        end = self.stop_ids[:1]
        return self.text(text) + Piece(self.decode(end), end)

    def _render_opening(self, messages: tuple[Message, ...], tools_json: str = "[]") -> Piece:
        """A prompt up to where its first reply starts. `opening` is this with a cache."""
        tools = self._escape_all(json.loads(tools_json))
        if not messages:
            return self._piece(self._apply([("assistant", None)], tools).partition(_REPLY)[0])
        if not self._has_system_role and [role for role, _ in messages[:2]] == ["system", "user"]:
            messages = (Message("user", f"{messages[0][1]}\n\n{messages[1][1]}"), *messages[2:])
        return self._piece(self._apply(messages, tools))

    def _render_bridge(self, messages: tuple[Message, ...]) -> Piece:
        """The messages between one reply and the start of the next. `bridge` has a cache."""
        rendered = self._apply([("user", "x"), ("assistant", None), *messages])
        _, found, after = rendered.rpartition(_REPLY)
        if not found:
            raise UserError(
                "the chat template leaves out earlier replies: give another as model.chat_template"
            )
        return self._piece(after)

    def _accepts_system_role(self) -> bool:
        try:
            return "Instructions." in self._apply([("system", "Instructions."), ("user", "x")])
        except UserError:  # If the template is broken altogether, the next use reports it.
            return False

    def _apply(self, messages: Sequence[tuple[str, str | None]], tools: Any = None) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                [
                    {"role": role, "content": _REPLY if text is None else self._escape(text)}
                    for role, text in messages
                ],
                tokenize=False,
                add_generation_prompt=True,
                **self._args | ({"tools": tools} if tools else {}),
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise UserError(
                f"the chat template failed ({one_line(error)}): "
                "check model.chat_template and model.template_args"
            ) from error

    def _escape(self, text: str) -> str:
        """Hide special tokens that occur in a message, so that they can be encoded as text."""
        return self._markers.sub(lambda match: f"\ufdd1{match[0].encode().hex()}\ufdd1", text)

    def _escape_all(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escape(key): self._escape_all(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._escape_all, value))
        return self._escape(value) if isinstance(value, str) else value

    def _piece(self, rendered: str) -> Piece:
        return joined(
            self._plain(bytes.fromhex(part).decode(), True) if n % 2 else self._plain(part, False)
            for n, part in enumerate(_ESCAPED.split(rendered))
        )

    def _encode(self, text: str, as_text: bool) -> Piece:
        if surrogate := re.search("[\ud800-\udfff]", text):
            raise UserError(f"the tokenizer cannot encode {surrogate[0]!a}: send valid Unicode")
        ids = tuple(
            self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=as_text)
        )
        decoded = self.decode(ids)
        if decoded != text and _essence(decoded) != _essence(text):
            lost = [c for c in text if _essence(c) not in _essence(decoded)] or [text[:40]]
            raise UserError(
                f"the model's tokenizer cannot encode {lost[0]!r}: "
                "keep it out of the prompt and the observations, or use another model"
            )
        return Piece(text, ids)

    def decode(self, ids: Ids) -> str:
        return self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)


def _essence(text: str) -> str:
    """Text apart from what tokenizers may normalise without loss of meaning."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
