"""A request to Anthropic's Messages route, and its blocks as chat messages."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from agent_trainer.chat.messages import Message, OpenAiMessage, plain_messages, with_reasoning
from agent_trainer.gateway.options import Options, Stop
from agent_trainer.gateway.refusal import Body, Items, Refusal

Json = dict[str, Any]


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Text(Body):
    type: Literal["text"]
    text: str


_Texts = Annotated[Items[_Text], BeforeValidator(_as_blocks)]


class _Thinking(Body):
    type: Literal["thinking"]
    thinking: str


class _ToolUse(Body):
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json


class _ToolResult(Body):
    type: Literal["tool_result"]
    tool_use_id: str
    content: _Texts | None = None


_Block = Annotated[_Text | _Thinking | _ToolUse | _ToolResult, Field(discriminator="type")]


class _Message(Body):
    role: Literal["user", "assistant", "system"]
    content: Annotated[Items[_Block], BeforeValidator(_as_blocks)]

    def as_in_chat(self) -> list[Json]:
        """Converts it to OpenAI chat messages, in which each tool result is a separate message."""
        results = [
            {"role": "tool", "tool_call_id": one.tool_use_id, "content": _joined(one.content or [])}
            for one in self.content
            if isinstance(one, _ToolResult)
        ]
        calls = [
            {"id": one.id, "function": {"name": one.name, "arguments": one.input}}
            for one in self.content
            if isinstance(one, _ToolUse)
        ]
        thought = "".join(one.thinking for one in self.content if isinstance(one, _Thinking))
        text = with_reasoning(thought, _joined([b for b in self.content if isinstance(b, _Text)]))
        if results and not text:
            return results
        return [*results, {"role": self.role, "content": text, "tool_calls": calls}]


def _joined(blocks: list[_Text]) -> str:
    return "".join(block.text for block in blocks)


class _Tool(Body):
    type: Literal["custom"] | None = None  # Anthropic's own tools have other types.
    name: str
    description: str | None = None
    input_schema: Json

    def as_in_chat(self) -> Json:
        described = {} if self.description is None else {"description": self.description}
        function = {"name": self.name, **described, "parameters": self.input_schema}
        return {"type": "function", "function": function}


class _ToolChoice(Body):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""

    @property
    def as_in_chat(self) -> str:
        return {"any": "required", "tool": self.name}.get(self.type, self.type)


class _Format(Body):
    type: Literal["json_schema"]
    json_schema: Json = Field(alias="schema")


class _OutputConfig(Body):
    format: _Format | None = None


class MessageRequest(Options):
    n: Literal[1] = 1
    stop: Annotated[Items[Stop], Field(max_length=16)] = Field([], alias="stop_sequences")
    messages: Items[_Message] = Field(min_length=1, max_length=8192)
    system: _Texts = Field([])
    tools: Items[_Tool] = Field([], max_length=512)
    tool_choice: _ToolChoice = _ToolChoice()
    output_config: _OutputConfig = _OutputConfig()
    stream: bool = False
    thread: Json | None = None

    def as_messages(self) -> list[Message]:
        if self.thread:  # This error code makes Anthropic's client send whole conversations.
            reason = "no thread is kept here: send the whole conversation"
            raise Refusal(400, reason, "thread_unsupported_request")
        if self.messages[-1].role == "assistant":
            raise Refusal(400, "a reply cannot be prefilled: end messages with one of the user's")
        system = [Message("system", text)] if (text := _joined(self.system)) else []
        listed = (one for message in self.messages for one in message.as_in_chat())
        return [*system, *plain_messages(list(map(OpenAiMessage.model_validate, listed)))]
