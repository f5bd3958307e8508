"""Messages, and OpenAI's form of them.

Whatever the model, a message has its reasoning inside `<think>` tags, and each tool call as JSON
inside `<tool_call>` tags. `formats` and `writing` translate from and to a model's own syntax.
"""

import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

_THOUGHT = re.compile(r"<think>.*?(?:</think>|\Z)", re.S)
_THOUGHT_OR_CALL = re.compile(
    _THOUGHT.pattern + r"|<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.S
)
_INSTRUCTIONS = """You can use these tools:
<tools>
{tools}
</tools>
To use one, write this, and then end your reply. Its result comes in the next message.
<tool_call>
{{"name": "the tool's name", "arguments": {{"an argument": "its value"}}}}
</tool_call>"""


class Message(NamedTuple):
    """What a prompt is built from. An assistant's tool calls are part of its text."""

    role: str
    text: str


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Function(BaseModel, frozen=True):
    name: str
    arguments: str | dict[str, Any] = "{}"
    id: str = Field(
        default="", exclude=True
    )  # Some models give each call an id, which its result repeats.

    def written(self) -> str:
        arguments = (
            parsed_json(self.arguments) if isinstance(self.arguments, str) else self.arguments
        )
        call = {"name": self.name, "arguments": self.arguments if arguments is None else arguments}
        return f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"


@dataclass(frozen=True)
class Reading:
    """A parsed reply: its content and tool calls. A malformed call stays in the content."""

    content: str
    calls: tuple[Function, ...] = ()
    has_malformed_call: bool = False  # The reply began a call, but holds no valid one.

    def message(self) -> dict[str, Any]:
        """The reply as an OpenAI-style dict, which has `tool_calls` only if there are some."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{secrets.token_hex(12)}",
                    "type": "function",
                    "function": call.model_dump(),
                }
                for call in self.calls
            ]
        return message


class _ToolCall(BaseModel):
    id: str | int | None = None
    function: Function


class OpenAiMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_TextPart], Field(fail_fast=True)] | str | None = None
    tool_calls: Annotated[list[_ToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | int | None = None

    def plain(self) -> Message:
        parts = self.content or ""
        text = parts if isinstance(parts, str) else "".join(part.text for part in parts)
        calls = [call.function for call in self.tool_calls or ()]
        return Message(self.role.replace("developer", "system"), with_calls(text, calls))


_OPENAI_MESSAGES = TypeAdapter(list[OpenAiMessage])


def read_messages(given: Any) -> list[Message]:
    """Reads OpenAI-style dicts. Raises ValueError, which names the message that is wrong."""
    try:
        messages = plain_messages(_OPENAI_MESSAGES.validate_python(given))
    except ValidationError as error:
        place, cause = (error.errors()[0][part] for part in ("loc", "msg"))
        where = (
            ", ".join([f"message {int(place[0]) + 1}", *place[1:2]]) if place else "the messages"
        )
        raise ValueError(f"{where}: {cause}") from None
    if not messages:
        raise ValueError("there are no messages")
    return messages


def plain_messages(given: Sequence[OpenAiMessage]) -> list[Message]:
    """Converts OpenAI's messages to ours, with tool results sorted into the order of their calls.

    A prompt has nothing but that order to pair a result with its call.
    """
    messages: list[Message] = []
    places: dict[str | int | None, int] = {}
    for are_results, run in groupby(given, lambda message: message.role == "tool"):
        listed = list(run)
        if not are_results:
            places = {call.id: n for n, call in enumerate(listed[-1].tool_calls or ()) if call.id}
        elif all(result.tool_call_id in places for result in listed):
            listed.sort(key=lambda result: places[result.tool_call_id])
        messages += [message.plain() for message in listed]
    return messages


def with_reasoning(thought: str, text: str) -> str:
    """A message's content, from a protocol that carries the reasoning apart from the text."""
    return f"<think>{thought}</think>{text}" if thought else text


def with_calls(text: str, calls: Sequence[Function]) -> str:
    return "\n".join(filter(None, [text, *(call.written() for call in calls)]))


def read_json_calls(text: str, starts_thinking: bool = False) -> Reading:
    """Parses JSON tool calls. `starts_thinking` says that the prompt opened the `<think>` block."""
    lead = "<think>" if starts_thinking else ""
    content, calls = split_calls(lead + text)
    is_malformed = not calls and "<tool_call>" in _THOUGHT.sub("", content)
    return Reading(content.removeprefix(lead), tuple(calls), is_malformed)


def split_calls(text: str) -> tuple[str, list[Function]]:
    """Splits a reply into its other text and its tool calls.

    A call that is malformed, or that stands inside the reasoning, stays in the text.
    """
    calls: list[Function] = []

    def take(match: re.Match[str]) -> str:
        call = parsed_json(match[1] or "")
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return match[0]
        arguments = call.get("arguments") or {}
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        calls.append(Function(name=call["name"], arguments=arguments))
        return ""

    rest = _THOUGHT_OR_CALL.sub(take, text)
    return rest.strip() if calls else text, calls


def without_tool_roles(messages: Sequence[Message], tools: Sequence[Any]) -> list[Message]:
    """Rewrites messages for a chat template that has no place for tools or their results.

    Results become user messages, and the tools are listed in the system message.
    """
    plain: list[Message] = []
    for index, (role, text) in enumerate(messages):
        if role == "tool":
            role, text = "user", f"<tool_response>\n{text}\n</tool_response>"
            if index and messages[index - 1][0] == "tool":
                text = f"{plain.pop().text}\n{text}"
        plain.append(Message(role, text))
    if tools:
        listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
        given = [plain.pop(0).text] if plain and plain[0].role == "system" else []
        plain.insert(
            0, Message("system", "\n\n".join([*given, _INSTRUCTIONS.format(tools=listed)]))
        )
    return plain


def parsed_json(text: str) -> Any:
    """The parsed value, or None unless the text is strict JSON."""
    try:
        return from_json(text.encode(errors="surrogatepass"), allow_inf_nan=False)
    except ValueError:
        return None
