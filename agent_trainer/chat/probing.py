"""Finds a model's format. Its template writes a known call, and each syntax tries to read it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from agent_trainer.chat.formats import REASONING_FIELDS, ReplyFormat
from agent_trainer.chat.messages import Function, parsed_json, split_calls
from agent_trainer.chat.renderer import ANY_QUESTION, REPLY, Renderer
from agent_trainer.chat.syntaxes import CALL_SYNTAXES, OTHER_REASONING, THINK, CallSyntax, Reasoning
from agent_trainer.chat.writing import gap_before_reply, reply_of
from agent_trainer.errors import UserError

_CALL = Function(name="probe_tool")
_ARGUMENTS = {"count": 7, "text": REPLY}  # The placeholder comes last, in sorted order too.
_PARAMETERS = {
    "count": {"type": "integer", "description": "A number."},
    "text": {"type": "string", "description": "Some text."},
}
_SCHEMA = {"type": "object", "properties": _PARAMETERS, "required": list(_PARAMETERS)}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": _CALL.name, "description": "A tool.", "parameters": _SCHEMA},
    }
]


def find_format(renderer: Renderer, stop_tokens: Sequence[str]) -> ReplyFormat:
    """The model's reply format. `stop_tokens` are known to end a reply in any format."""
    source = str(renderer.tokenizer.chat_template)
    published = getattr(renderer.tokenizer, "response_template", None) or {}
    reasoning = _reasoning(source, published.get("fields", {}))
    plain = ReplyFormat(reasoning, gap_before_reply(renderer, reasoning))
    try:
        prompt = renderer.apply([ANY_QUESTION], _TOOLS)
    except UserError:  # The template refuses tools. If it is broken, the next use reports that.
        return plain
    if _CALL.name not in prompt:
        return plain
    listing = replace(plain, lists_tools=True)
    asks_for_json = "<tool_call>" in source and not re.search("<function=|<arg_key>", source)
    exchange = renderer.exchange("", [(_CALL, _ARGUMENTS)], ["x"])
    try:
        written = reply_of(renderer, plain.reasoning, exchange, _TOOLS)
    except UserError as error:
        return listing if asks_for_json else replace(plain, unreadable=str(error.__cause__))
    if REPLY not in written:  # The template lists tools, but does not write calls itself.
        return listing if asks_for_json else plain
    if _is_the_probe(split_calls(written)[1]):
        return listing
    header = plain.reasoning.without_block(prompt)
    for form in _candidates(listing, published):
        assert form.calls is not None
        end = _token_after_call(written, form.calls, renderer.special, stop_tokens)
        if end and _is_the_probe(form.read(written.partition(end)[0], header, _TOOLS).calls):
            return replace(form, call_end=end)
    return replace(plain, unreadable=written.replace(REPLY, "hello").strip()[:200])


def _reasoning(source: str, published: Mapping[str, Any]) -> Reasoning:
    """The first reasoning markers that the template names, among ours and the tokenizer's."""
    known = list(OTHER_REASONING)
    for name in REASONING_FIELDS:
        match published.get(name):
            case {"open": str(opening), "close": str(closing)} if opening.strip() != THINK.open:
                known.append(Reasoning(opening, closing))
    return next((reasoning for reasoning in known if reasoning.is_named_in(source)), THINK)


def _candidates(listing: ReplyFormat, published: Mapping[str, Any]) -> Iterator[ReplyFormat]:
    for syntax in CALL_SYNTAXES:
        yield replace(listing, calls=syntax)
    if field := published.get("fields", {}).get("tool_calls"):
        yield replace(listing, calls=CallSyntax(field), response_template=published)


def _token_after_call(
    written: str, syntax: CallSyntax, special: Sequence[str], stop_tokens: Sequence[str]
) -> str | None:
    """The first special token after the call, which is the one that the model stops with."""
    tail = written.partition(REPLY)[2]
    start = _end_of_call(tail, syntax.field)
    places = {token: tail.find(token, start) for token in special}
    places |= {token: tail.find(token) for token in stop_tokens}
    found = [(place, token) for token, place in places.items() if place >= 0]
    return min(found)[1] if found else None


def _end_of_call(tail: str, field: Mapping[str, Any]) -> int:
    """Where the marker that closes a call ends, or 0 if the text has none."""
    from transformers.utils.chat_parsing import ResponseParser  # Slow to import.

    closing = {key: field[key] for key in ("close", "close_pattern") if key in field}
    fields = {"call": {"open": REPLY, **closing}, "rest": {}}
    parser = ResponseParser({"start_anchor": REPLY, "fields": fields}, "")
    events = [*parser.feed(REPLY + tail), *parser.finalize()[1]]
    rest = "".join(event.get("text", "") for event in events if event["field"] == "rest")
    return len(tail) - len(rest) if rest else 0


def _is_the_probe(calls: Sequence[Function]) -> bool:
    read = [(call.name, parsed_json(str(call.arguments))) for call in calls]
    return read == [(_CALL.name, _ARGUMENTS)]
