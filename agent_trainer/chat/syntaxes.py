"""The ways in which chat templates write reasoning and tool calls. No entry names a model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_PROMPT_TAIL = 64  # Characters. A marker and the blank lines after it are shorter.


@dataclass(frozen=True)
class Reasoning:
    """The markers around a reply's reasoning."""

    open: str
    close: str
    resume: str = ""  # What the model writes after `close`, before the rest of its reply.
    framing: str | None = None  # A pattern for other markers, which are left out of the content.

    def is_named_in(self, template: str) -> bool:
        """Whether the template's source has these markers.

        Templates build an opening marker from parts, so its first tag is enough.
        """
        return self.close.strip() in template and self.open.partition(">")[0].strip() in template

    def is_open_after(self, prompt: str) -> bool:
        """Whether the prompt has opened the block, so that the reply starts inside it."""
        return prompt[-_PROMPT_TAIL:].rstrip().endswith(self.open.strip())

    def is_off_after(self, prompt: str) -> bool:
        """Whether the prompt has closed the block, which is how templates turn reasoning off."""
        return prompt[-_PROMPT_TAIL:].rstrip().endswith(self.close.strip())

    def without_block(self, prompt: str) -> str:
        """A prompt without the markers with which it opens the block, or turns reasoning off."""
        return re.sub(rf"(?:{_loosely(self.open)})?(?:{_loosely(self.close)})?\Z", "", prompt)

    def without_empty_block(self, reply: str) -> str:
        """Removes the empty block with which templates start a reply that has no reasoning."""
        return re.sub(rf"\A\s*(?:{_loosely(self.open)})?{re.escape(self.close)}", "", reply)


def _loosely(marker: str) -> str:
    return re.escape(marker.strip()) + r"\s*"


@dataclass(frozen=True)
class CallSyntax:
    """A way to write tool calls, as the `tool_calls` field of a transformers response template."""

    field: Mapping[str, Any]
    marker: str | None = None  # Content that holds this was meant as a call, and is malformed.

    @property
    def is_json(self) -> bool:
        return self.field.get("content") == "json"


THINK = Reasoning("<think>", "</think>")

OTHER_REASONING = (
    Reasoning(
        "<|channel|>analysis<|message|>",
        "<|end|>",
        resume="<|start|>assistant",
        framing=r"<\|end\|>|<\|start\|>assistant"
        r"|<\|channel\|>(?:final|commentary) ?(?:<\|constrain\|>\w+)?<\|message\|>",
    ),
    Reasoning("<|channel>thought\n", "<channel|>"),
    Reasoning("[THINK]", "[/THINK]"),
)

_NAMED = {"function": {"name": "{name}", "arguments": "{content}"}}


def _tagged(opening: str, argument: tuple[str, str, str], closing: str = "") -> CallSyntax:
    """A syntax in which each argument has its own tags, and the tool's schema gives its type.

    `argument` has the patterns before an argument's key, between that and its value, and after
    the value. `closing` may follow the last argument. An argument that is not closed, and any text
    outside the arguments, match with no key, which the parser takes for an error.
    """
    start, middle, end = argument
    next_or_last = rf"\s*(?:{start}|(?:{closing}\s*)?\Z)"
    whole = rf"(?P<key>[^<>\n]+){middle}(?P<value>(?:(?!{start}).)*?){end}(?={next_or_last})"
    field = {
        "open_pattern": opening,
        "close": "</tool_call>",
        "content": "xml-inline",
        "content_args": {"tag_pattern": rf"{start}(?:{whole})?|\A(?!{next_or_last})"},
        "transform": _NAMED,
    }
    return CallSyntax(field, "<tool_call>")


CALL_SYNTAXES = (
    # <tool_call><function=add><parameter=a>1</parameter></function></tool_call>
    # The template puts a value on lines of its own. Any further white space is part of the value.
    _tagged(
        r"<tool_call>\s*<function=(?P<name>[^<>\s]+)>",
        ("<parameter=", r">\n?", r"\n?</parameter>"),
        "</function>",
    ),
    # <tool_call>add<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>
    _tagged(
        r"<tool_call>\s*(?P<name>[\w.-]+)\s*(?=<arg_key>|</tool_call>)",
        ("<arg_key>", r"</arg_key>\s*<arg_value>", "</arg_value>"),
    ),
    # <|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}
    # The recipient may also come before the channel.
    CallSyntax(
        {
            "open_pattern": r"(?:<\|channel\|>\w+)? to=(?:functions\.)?(?P<name>[\w.-]+)"
            r"(?: |<\|channel\|>\w+|<\|constrain\|>|json|code){0,6}<\|message\|>",
            "close": "<|end|>",
            "content": "json",
            "transform": _NAMED,
        },
        " to=functions.",
    ),
    # <|tool_call>call:add{a:1,unit:<|"|>m<|"|>}<tool_call|>
    CallSyntax(
        {
            "open_pattern": r"<\|tool_call>call:(?P<name>[\w.-]+)(?=\{)",
            "close": "<tool_call|>",
            "content": "json",
            "content_args": {"string_delims": [['<|"|>'] * 2], "unquoted_keys": True},
            "transform": _NAMED,
        },
        "<|tool_call>",
    ),
    # [TOOL_CALLS]add[ARGS]{"a": 1}, with or without [CALL_ID] and an id after the name.
    CallSyntax(
        {
            "open_pattern": r"\[TOOL_CALLS\](?P<name>[\w.-]++)(?:\[CALL_ID\])?(?P<id>\w*)\[ARGS\]",
            "close_pattern": r"(?=\[TOOL_CALLS\])",
            "content": "json",
            "transform": _NAMED | {"id": "{id}"},
        },
        "[TOOL_CALLS]",
    ),
    # [TOOL_CALLS] [{"name": "add", "arguments": {"a": 1}, "id": "a1b2c3d4e"}]
    CallSyntax({"open": "[TOOL_CALLS]", "content": "json"}, "[TOOL_CALLS]"),
    # {"name": "add", "parameters": {"a": 1}}, as the whole reply or after <|python_tag|>.
    CallSyntax(
        {
            "open_pattern": r"<\|python_tag\|>"
            r'|(?<=\A|</think>)\s*(?=\{\s*"(?:name|type)"\s*:[^{}]{0,256}"parameters"\s*:)',
            "content": "json",
        }
    ),
)
