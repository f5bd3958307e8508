"""A JSON schema or a forced tool choice, as a grammar over the replies that a model writes."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_trainer.chat.argument_types import Schema, alternatives
from agent_trainer.chat.messages import Function
from agent_trainer.chat.renderer import Json, PromptError
from agent_trainer.chat.template import Chat
from agent_trainer.model.grammar import Matcher, grammar_error
from agent_trainer.trajectory import Grammar, Ids

_PROBE = '{"probe": "value"}'
_FREE_TEXT = "/[^<]+/"
_FIRST_HOLE = 7_310_000  # The first placeholder for an argument's value in a written call.
# With free white space, a weak model can write nothing else until its reply is cut off.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class Constraint:
    """A reply must be JSON that fits `schema`, or one call of one of `tools`."""

    schema: Mapping[str, Any] | None
    tools: tuple[Json, ...]

    @classmethod
    def of(
        cls, schema: Mapping[str, Any] | None, tools: Sequence[Json], choice: str
    ) -> "Constraint | None":
        """The constraint on a reply, or None if the reply is free.

        `choice` is `auto`, `none`, `required` or a tool's name.
        """
        if choice in ("auto", "none"):
            offered = (
                tuple(map(_function, tools)) if choice == "auto" and schema is not None else ()
            )
            return None if schema is None else cls(schema, offered)
        named = [one for one in map(_function, tools) if choice in ("required", one["name"])]
        if not named:
            raise PromptError(
                f"tool_choice is {choice}, but no such tool is given: add it to tools"
            )
        return cls(None, tuple(named))

    def grammar(self, chat: Chat, prompt: str) -> Grammar:
        """The grammar of the replies that meet this constraint after `prompt`.

        It allows no reasoning: if the prompt opened a reasoning block, the reply closes it at once.
        """
        rules = _Rules(chat, prompt)
        choices = [rules.call(tool) for tool in self.tools]
        choices += [] if self.schema is None else [rules.answer(self.schema)]
        grammar = chat.grammar("\n".join([f"start: {' | '.join(choices)}", *rules.definitions]))
        if error := grammar_error(grammar):
            raise PromptError(
                f"a JSON schema cannot be enforced ({' '.join(error.split())[:300]}): simplify it"
            )
        return grammar


def short_reply(chat: Chat, grammar: Grammar, most: int) -> Ids:
    """Some reply that the grammar allows, to stand in for a model that is not loaded."""
    closers = [*chat.stop_ids, *(token for mark in '}]",' for token in chat.text(mark).ids)]
    matcher, ids = Matcher(grammar), list[int]()
    while len(ids) < most and not (ids and ids[-1] in chat.stop_ids):
        allowed = matcher.allowed_ids()
        ids.append(next((token for token in closers if token in allowed), allowed[0]))
        matcher.consume(ids[-1])
    return tuple(ids)


def _function(tool: Json) -> Json:
    function = tool.get("function", tool)
    name = function.get("name") if isinstance(function, dict) else None
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name)):
        raise PromptError("each tool needs a name of letters, digits, _, . and -")
    if not isinstance(function.get("parameters") or {}, dict):
        raise PromptError(f"the parameters of the tool {name} must be a JSON schema")
    return function


def _is_text(kind: Schema) -> bool:
    return kind["type"] == "string"


class _Rules:
    """Builds a grammar's rules from the chat template.

    The template writes a reply around placeholders, and a rule then replaces each placeholder.
    """

    def __init__(self, chat: Chat, prompt: str) -> None:
        self._chat, self._prompt = chat, prompt
        self.definitions: list[str] = []

    def answer(self, schema: Mapping[str, Any]) -> str:
        before, _, after = self._written(_PROBE).partition(_PROBE)
        return " ".join([*self._literal(before), self._json(schema), *self._literal(after)])

    def call(self, tool: Json) -> str:
        schema = {"type": "object", "additionalProperties": False, **(tool.get("parameters") or {})}
        before, found, after = self._written_call(tool["name"], _PROBE).partition(_PROBE)
        if found:
            return " ".join([*self._literal(before), self._json(schema), *self._literal(after)])
        return self._tagged_call(tool["name"], schema)

    def _tagged_call(self, name: str, schema: Json) -> str:
        """The rule for a call with tags around each argument. It has only the required ones."""
        definitions: Schema = {
            key: schema[key] for key in ("$defs", "definitions") if key in schema
        }
        kinds, arguments = {}, {}
        for hole, key in enumerate(schema.get("required", ()), _FIRST_HOLE):
            argument = schema.get("properties", {}).get(key)
            own = kinds[str(hole)] = list(alternatives(argument, schema))
            arguments[key] = str(hole) if any(map(_is_text, own)) else hole
        text = self._written_call(name, json.dumps(arguments))
        parts, follows_text = [], False
        for piece in re.split(f"({'|'.join(kinds)})", text) if kinds else [text]:
            if piece in kinds:
                parts.append(self._tagged_value(kinds[piece], definitions))
            else:  # Free text takes the white space after it.
                parts += self._literal(piece.lstrip() if follows_text else piece)
            follows_text = parts[-1:] == [_FREE_TEXT]
        return " ".join(parts)

    def _tagged_value(self, kinds: Sequence[Schema], definitions: Schema) -> str:
        """Between tags, a string has no quotes, and any other value is JSON."""
        if any(_is_text(kind) and "const" not in kind for kind in kinds):
            return _FREE_TEXT
        rules = (
            json.dumps(kind["const"]) if _is_text(kind) else self._json({**kind, **definitions})
            for kind in kinds
        )
        return f"({' | '.join(rules)})"

    def _written_call(self, name: str, arguments: str) -> str:
        call = Function(name=name, arguments=arguments)
        return (
            self._written("", [call]) if self._chat.format.calls else self._written(call.written())
        )

    def _written(self, content: str, calls: Sequence[Function] = ()) -> str:
        """The reply as the model would write it, without its stop token."""
        return self._chat.decode(self._chat.written_reply(content, calls, self._prompt).ids[:-1])

    def _json(self, schema: Mapping[str, Any]) -> str:
        name = f"value_{len(self.definitions)}"
        self.definitions.append(f"{name}: %json {json.dumps({**schema, 'x-guidance': _LAYOUT})}")
        return name

    def _literal(self, text: str) -> list[str]:
        """Grammar terms for fixed text. A template's marker matches only as its own token."""
        return [
            f"<[{part}]>" if isinstance(part, int) else json.dumps(part, ensure_ascii=False)
            for part in self._chat.with_markers_as_ids(text)
        ]
