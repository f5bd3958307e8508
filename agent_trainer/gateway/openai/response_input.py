"""A request to OpenAI's Responses route, and its items as chat messages."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from agent_trainer.chat.messages import OpenAiMessage, with_reasoning
from agent_trainer.gateway.openai.shapes import Json
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Body, Items


class _Part(Body):
    type: Literal["input_text", "output_text", "reasoning_text", "summary_text"]
    text: str


def _joined(content: str | list[_Part]) -> str:
    return content if isinstance(content, str) else "".join(part.text for part in content)


class _Message(Body):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: Items[_Part] | str


class _Reasoning(Body):
    type: Literal["reasoning"]
    content: Items[_Part] | None = None


class _Call(Body):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class _Result(Body):
    type: Literal["function_call_output"]
    call_id: str
    output: Items[_Part] | str


def _typed(item: Any) -> Any:
    """A message may leave out its type."""
    return item | {"type": item.get("type") or "message"} if isinstance(item, dict) else item


Item = _Message | _Reasoning | _Call | _Result
_Checked = Annotated[Item, Field(discriminator="type"), BeforeValidator(_typed)]


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class _Tool(Body):
    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    def as_in_chat(self) -> Json:
        function = self.model_dump(exclude={"type", "strict"}, exclude_none=True)
        return {"type": "function", "function": function}


class _ChosenTool(Body):
    type: Literal["function"]
    name: str


class _Format(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Json = Field({"type": "object"}, alias="schema")


class _TextOptions(Body):
    format: _Format = _Format.model_validate({})


class ResponseRequest(Options):
    n: Literal[1] = 1
    max_tokens: int | None = Field(None, ge=1, validation_alias=AliasChoices("max_output_tokens"))
    input: Annotated[Items[_Checked], BeforeValidator(_as_items)] = Field(max_length=8192)
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool = True
    tools: Items[_Tool] = Field([], max_length=512)
    tool_choice: Literal["auto", "none", "required"] | _ChosenTool = "auto"
    text: _TextOptions = _TextOptions()
    stream: bool = False


def as_messages(items: list[Item]) -> list[OpenAiMessage]:
    """Converts items to chat messages, joining each reply's reasoning, text and tool calls."""
    messages: list[Json] = []
    previous: Item | None = None
    for item in items:
        if isinstance(item, _Result):
            result = {"content": _joined(item.output), "tool_call_id": item.call_id}
            messages.append({"role": "tool", **result})
        elif isinstance(item, _Reasoning):
            thought = with_reasoning(_joined(item.content or []), "")
            messages.append({"role": "assistant", "content": thought})
        elif isinstance(item, _Call):
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": ""})
            function = {"name": item.name, "arguments": item.arguments}
            messages[-1].setdefault("tool_calls", []).append(
                {"id": item.call_id, "function": function}
            )
        elif item.role == "assistant" and isinstance(previous, _Reasoning):
            messages[-1]["content"] += _joined(item.content)
        else:
            messages.append({"role": item.role, "content": _joined(item.content)})
        previous = item
    return list(map(OpenAiMessage.model_validate, messages))
