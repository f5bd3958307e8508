"""Parses a reply in its model's own syntax. transformers' response parser does the scanning."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agent_trainer.chat.argument_types import with_plain_types
from agent_trainer.chat.messages import Function, Reading, parsed_json, read_json_calls
from agent_trainer.chat.syntaxes import THINK, CallSyntax, Reasoning

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")  # The names that templates use.

_ANCHOR = "\ufdd0"  # Stands for the prompt, of which only an open reasoning block matters.
_PIECE = 256  # Characters fed to the parser at a time.
_PARSER_ERRORS = (ValueError, KeyError, TypeError, RecursionError)

Event = dict[str, Any]


@dataclass(frozen=True)
class ReplyFormat:
    """How one model writes its replies. The defaults are those of a template that knows no tools.

    Whatever the model's own markers are, a `Reading` has its reasoning inside `<think>` tags.
    """

    reasoning: Reasoning = THINK
    gap: str = ""  # The space, if any, with which every reply starts. It is not content.
    lists_tools: bool = False  # Whether the template itself tells the model about tools.
    calls: CallSyntax | None = None  # None stands for JSON inside `<tool_call>` tags.
    call_end: str = ""  # The special token that follows a reply's last call.
    response_template: Mapping[str, Any] | None = None  # The tokenizer's own, if it is used.
    unreadable: str | None = None  # How the template writes a call, if no syntax can parse it.

    def read(
        self, text: str, prompt: str, tools: Sequence[Any] | None, ended: bool = True
    ) -> Reading:
        """Parses a reply, given without its stop token, into content and tool calls.

        Calls are left as text if `tools` is None, or if the reply has not `ended`.
        """
        if tools is None or not ended:
            return Reading(self.content(text, prompt, ended))
        if self.calls is None:
            opened = self.reasoning == THINK and THINK.is_open_after(prompt)
            return read_json_calls(self.content(text, prompt), opened)
        try:
            return self._parse(text, prompt, tools, ended=True)
        except _PARSER_ERRORS:  # The model's mistake, which its episode pays for.
            return Reading(self.content(text, prompt), has_malformed_call=True)

    def content(self, text: str, prompt: str, ended: bool = True) -> str:
        """The reply's text, with reasoning in `<think>` tags and tool calls left as written.

        Until the reply has `ended`, this is only the part that later tokens cannot change.
        """
        if self.reasoning == THINK and self.response_template is None:
            return text.removeprefix(self.gap)
        return self._parse(text, prompt, None, ended).content

    def parts(self, content: str, prompt: str, ended: bool = True) -> tuple[str, str]:
        """Splits a `Reading`'s content into its reasoning and its other text.

        Until the reply has `ended`, text that later tokens could change is held back.
        """
        if content.lstrip().startswith(THINK.open):
            content = content.lstrip().removeprefix(THINK.open)
        elif not self.reasoning.is_open_after(prompt):
            may_open = not ended and THINK.open.startswith(content.lstrip())
            return "", "" if may_open else content
        thought, closed, text = content.partition(THINK.close)
        if not (closed or ended):
            thought = thought[: max(0, len(thought) + 1 - len(THINK.close))]
        return thought if thought.strip() else "", text.lstrip()

    def _parse(self, text: str, prompt: str, tools: Sequence[Any] | None, ended: bool) -> Reading:
        events, unclosed = self._scan(text.removeprefix(self.gap), prompt, tools, ended)
        starts_inside = self.reasoning != THINK and self.reasoning.is_open_after(prompt)
        content, said = THINK.open if starts_inside else "", ""
        calls: list[Function] = []
        for event in events:
            field, kind = event["field"], event["type"]
            if field == "tool_calls":
                if kind == "region_close":
                    calls += self._calls(event["value"], is_closed=event is not unclosed)
            elif kind == "region_chunk":
                content += event["text"]
                said += event["text"] if field == "content" else ""
            elif field != "content" and event is not unclosed:
                content += THINK.open if kind == "region_open" else THINK.close
        if calls:
            return Reading(content.strip(), tuple(calls))
        marker = self.calls.marker if self.calls else None
        return Reading(content, has_malformed_call=marker is not None and marker in said)

    def _scan(
        self, text: str, prompt: str, tools: Sequence[Any] | None, ended: bool
    ) -> tuple[list[Event], Event | None]:
        """The parser's events, and the one among them that closes what the model left open."""
        from transformers.utils.chat_parsing import ResponseParser  # Slow to import.

        if self.response_template is None:
            prompt = _ANCHOR + (self.reasoning.open if self.reasoning.is_open_after(prompt) else "")
        casts_values = self.calls is not None and not self.calls.is_json
        schemas = list(map(with_plain_types, tools or ())) if casts_values else None
        parser = ResponseParser(self._template(tools is not None), prompt, tools=schemas)
        # After each marker the parser searches all that it was fed, so long replies go in pieces.
        pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
        events = [event for piece in pieces for event in parser.feed(piece)]
        last = parser.finalize()[1] if ended else []
        events += last
        if last and last[-1]["type"] == "region_close" and text.endswith(_last_region(events)):
            return events, last[-1]
        return events, None

    def _template(self, with_calls: bool) -> dict[str, Any]:
        calls = {"tool_calls": self.calls.field} if self.calls and with_calls else {}
        if self.response_template is not None:
            given, names = self.response_template["fields"], ("content", *REASONING_FIELDS)
            kept = {name: given[name] for name in names if name in given} | calls
            fields = {name: {**field, "optional": True} for name, field in kept.items()}
            return {**self.response_template, "fields": fields}
        own, framing = self.reasoning, self.reasoning.framing
        fields = {
            "content": {"close_pattern": framing} if framing else {},
            "thinking": {"open": THINK.open, "close": THINK.close},  # Any prompt may ask for it.
            "reasoning": {"open": own.open, "close": own.close},
        }
        return {"start_anchor": _ANCHOR, "fields": fields | calls}

    def _calls(self, value: Any, is_closed: bool) -> list[Function]:
        assert self.calls is not None
        if not is_closed and not self.calls.is_json:  # JSON shows its own end.
            raise ValueError("the reply ends inside a call")
        return list(map(_function, value if isinstance(value, list) and value else [value]))


def _last_region(events: list[Event]) -> str:
    text = ""
    for event in reversed(events[:-1]):
        if event["type"] != "region_chunk":
            break
        text = event["text"] + text
    return text


def _function(parsed: Any) -> Function:
    """The parsed call. Raises ValueError unless it has a name and strict JSON arguments."""
    match call := parsed_json(json.dumps(parsed)):
        case (
            {"function": {"name": str(name), "arguments": dict(arguments)}}
            | {"name": str(name), "arguments": dict(arguments)}
            | {"name": str(name), "parameters": dict(arguments)}
        ):
            written = json.dumps(arguments, ensure_ascii=False)
            return Function(name=name, arguments=written, id=str(call.get("id", "")))
    raise ValueError("this is no tool call")
