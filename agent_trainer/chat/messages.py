"""Messages, and OpenAI's form of them. A tool call is JSON inside `<tool_call>` tags."""

import json
import re
import secrets
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json

_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.S)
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


class Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] = "{}"

    def written(self) -> str:
        arguments = _json(self.arguments) if isinstance(self.arguments, str) else self.arguments
        call = {"name": self.name, "arguments": self.arguments if arguments is None else arguments}
        return f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"


class _ToolCall(BaseModel):
    function: Function


class OpenAiMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[_TextPart] | str | None = None
    tool_calls: list[_ToolCall] | None = None

    def plain(self) -> Message:
        parts = self.content or ""
        text = parts if isinstance(parts, str) else "".join(part.text for part in parts)
        calls = [call.function for call in self.tool_calls or ()]
        return Message(self.role.replace("developer", "system"), with_calls(text, calls))


_OPENAI_MESSAGES = TypeAdapter(list[OpenAiMessage])


def read_messages(given: Any) -> list[Message]:
    """From OpenAI-style dicts. Raises ValueError, which names the message that is wrong."""
    try:
        messages = [message.plain() for message in _OPENAI_MESSAGES.validate_python(given)]
    except ValidationError as error:
        place, cause = (error.errors()[0][part] for part in ("loc", "msg"))
        where = (
            ", ".join([f"message {int(place[0]) + 1}", *place[1:2]]) if place else "the messages"
        )
        raise ValueError(f"{where}: {cause}") from None
    if not messages:
        raise ValueError("there are no messages")
    return messages


def assistant_message(text: str, reads_calls: bool) -> dict[str, Any]:
    """A reply in OpenAI's form. It has `tool_calls` only if it makes some."""
    content, calls = split_calls(text) if reads_calls else (text, [])
    message: dict[str, Any] = {"role": "assistant", "content": content}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": one.model_dump(),
            }
            for one in calls
        ]
    return message


def with_calls(text: str, calls: Sequence[Function]) -> str:
    return "\n".join(filter(None, [text, *(call.written() for call in calls)]))


def split_calls(text: str) -> tuple[str, list[Function]]:
    """The text beside the calls, and the calls. One that is malformed stays in the text."""
    calls: list[Function] = []

    def take(match: re.Match[str]) -> str:
        call = _json(match[1])
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return match[0]
        arguments = call.get("arguments") or {}
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        calls.append(Function(name=call["name"], arguments=arguments))
        return ""

    rest = _CALL.sub(take, text)
    return rest.strip() if calls else text, calls


def without_tool_roles(messages: Sequence[Message], tools: Sequence[Any]) -> list[Message]:
    """For a chat template that has no place for tools or for their results."""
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


def _json(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
