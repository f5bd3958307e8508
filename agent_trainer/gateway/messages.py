"""OpenAI's messages and tools as text. A tool call is JSON inside `<tool_call>` tags."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic_core import from_json

from agent_trainer.gateway.refusal import Body

_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.S)
_INSTRUCTIONS = """You can use these tools:
<tools>
{tools}
</tools>
To use one, write this, and then end your reply. Its result comes in the next message.
<tool_call>
{{"name": "the tool's name", "arguments": {{"an argument": "its value"}}}}
</tool_call>"""


class _TextPart(Body):
    type: Literal["text"]
    text: str


class Function(Body):
    name: str
    arguments: str | dict[str, Any] = "{}"

    def written(self) -> str:
        arguments = _json(self.arguments) if isinstance(self.arguments, str) else self.arguments
        call = {"name": self.name, "arguments": self.arguments if arguments is None else arguments}
        return f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"


class _ToolCall(Body):
    function: Function


class Message(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[_TextPart] | str | None = None
    tool_calls: list[_ToolCall] | None = None

    def pair(self) -> tuple[str, str]:
        """Its role and its text."""
        parts = self.content or ""
        text = parts if isinstance(parts, str) else "".join(part.text for part in parts)
        calls = [call.function for call in self.tool_calls or ()]
        return self.role.replace("developer", "system"), with_calls(text, calls)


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


def without_tool_roles(
    messages: Sequence[tuple[str, str]], tools: Sequence[Any]
) -> list[tuple[str, str]]:
    """For a chat template that has no place for tools or for their results."""
    plain: list[tuple[str, str]] = []
    for index, (role, text) in enumerate(messages):
        if role == "tool":
            role, text = "user", f"<tool_response>\n{text}\n</tool_response>"
            if index and messages[index - 1][0] == "tool":
                text = f"{plain.pop()[1]}\n{text}"
        plain.append((role, text))
    if tools:
        listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
        own = [plain.pop(0)[1]] if plain[0][0] == "system" else []
        plain.insert(0, ("system", "\n\n".join([*own, _INSTRUCTIONS.format(tools=listed)])))
    return plain


def _json(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return None
