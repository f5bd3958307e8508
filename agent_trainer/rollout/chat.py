"""Any model's chat template, as pieces of prompt that sampled replies fit between.

The template never sees a reply, so it cannot rewrite one, and no reply is encoded again.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jinja2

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
        self.opening = lru_cache(maxsize=4096)(self._opening)
        self._bridge = lru_cache(maxsize=4096)(self._render_bridge)
        self._plain = lru_cache(maxsize=4096)(self._encode)
        self._has_system_role = self._accepts_system_role()
        # What the template closes a reply with, if that is a special token, also stops sampling.
        closers = [index for index in self._bridge("x").ids if self._decode((index,)).strip()][:1]
        ends = [*(i for i in closers if i in added), tokenizer.eos_token_id, *end_ids]
        self.stop_ids: Ids = tuple(dict.fromkeys(end for end in ends if end is not None))

    def _opening(self, system: str, observation: str) -> Piece:
        """A whole first prompt, up to where the reply starts."""
        if self._has_system_role:
            return self._piece(self._render(system=system, user=[observation]))
        return self._piece(self._render(user=[f"{system}\n\n{observation}"]))

    def bridge(self, reply: Piece, observation: str) -> Piece:
        """What follows a reply, up to where the next one starts."""
        bridge = self._bridge(observation)
        last = reply.ids[-1]
        if last in self.stop_ids and last in bridge.ids:  # Do not close the reply a second time.
            count = bridge.ids.index(last) + 1
            before, _, after = bridge.text.partition(self._decode((last,)))
            if not before.strip():
                return Piece(after, bridge.ids[count:])
        return bridge

    def sampled_reply(self, ids: Ids) -> tuple[str, Piece]:
        """The reply's text without its stop token, and the reply as later prompts hold it."""
        body = ids[:-1] if ids[-1] in self.stop_ids else ids
        text = self._decode(body)
        return text, Piece(text + self._decode(ids[len(body) :]), ids)

    def written_reply(self, text: str) -> Piece:
        """A reply that was not sampled, such as the teacher's, with its stop token."""
        end = self.stop_ids[:1]
        return self._piece(self._escape(text)) + Piece(self._decode(end), end)

    def _render_bridge(self, observation: str) -> Piece:
        _, found, after = self._render(user=["x", observation]).rpartition(_REPLY)
        if not found:
            raise UserError(
                "the chat template leaves out earlier replies: give another as model.chat_template"
            )
        return self._piece(after)

    def _accepts_system_role(self) -> bool:
        try:
            return "Instructions." in self._render(system="Instructions.", user=["x"])
        except UserError:  # If the template is broken altogether, the next use reports it.
            return False

    def _render(self, user: list[str], system: str | None = None) -> str:
        messages = [] if system is None else [{"role": "system", "content": self._escape(system)}]
        for text in user:
            messages.append({"role": "user", "content": self._escape(text)})
            messages.append({"role": "assistant", "content": _REPLY})
        try:
            return self._tokenizer.apply_chat_template(
                messages[:-1], tokenize=False, add_generation_prompt=True, **self._args
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise UserError(
                f"the chat template failed ({one_line(error)}): "
                "check model.chat_template and model.template_args"
            ) from error

    def _escape(self, text: str) -> str:
        """Hide special tokens that occur in a message, so that they can be encoded as text."""
        return self._markers.sub(lambda match: f"\ufdd1{match[0].encode().hex()}\ufdd1", text)

    def _piece(self, rendered: str) -> Piece:
        piece = Piece("", ())
        for index, part in enumerate(_ESCAPED.split(rendered)):
            escaped = index % 2 == 1
            piece += self._plain(bytes.fromhex(part).decode() if escaped else part, escaped)
        return piece

    def _encode(self, text: str, as_text: bool) -> Piece:
        if surrogate := re.search("[\ud800-\udfff]", text):
            raise UserError(f"the tokenizer cannot encode {surrogate[0]!a}: send valid Unicode")
        ids = tuple(
            self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=as_text)
        )
        decoded = self._decode(ids)
        if decoded != text and _essence(decoded) != _essence(text):
            lost = [c for c in text if _essence(c) not in _essence(decoded)] or [text[:40]]
            raise UserError(
                f"the model's tokenizer cannot encode {lost[0]!r}: "
                "keep it out of the prompt and the observations, or use another model"
            )
        return Piece(text, ids)

    def _decode(self, ids: Ids) -> str:
        return self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)


def _essence(text: str) -> str:
    """Text apart from what tokenizers may normalise without loss of meaning."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
