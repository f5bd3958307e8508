"""Chat and text completions. A call with an episode's key becomes a turn of that episode."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import Field, StrictInt

from agent_trainer.chat.constraints import Constraint
from agent_trainer.chat.messages import OpenAiMessage, plain_messages
from agent_trainer.gateway.calls import Answer, Call, Growing, call_of
from agent_trainer.gateway.generation import while_connected, whole
from agent_trainer.gateway.openai.shapes import Json, Shapes, event
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Body, Items, Refusal, parse

router = APIRouter()


class _StreamOptions(Body):
    include_usage: bool = False


class _Completion(Options):
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()


class _Named(Body):
    name: str


class _ChosenTool(Body):
    function: _Named


class _Schema(Body):
    json_schema: Json = Field({}, alias="schema")


class _ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema = _Schema.model_validate({})

    @property
    def enforced(self) -> Json | None:
        if self.type == "text":
            return None
        return self.json_schema.json_schema or {"type": "object"}


class _Chat(_Completion):
    messages: Items[OpenAiMessage] = Field(min_length=1, max_length=8192)
    tools: Items[dict[str, Any]] = Field([], max_length=512)
    tool_choice: Literal["auto", "none", "required"] | _ChosenTool = "auto"
    response_format: _ResponseFormat = _ResponseFormat()


class _Text(_Completion):
    prompt: str | Items[StrictInt] | Annotated[Items[str], Field(min_length=1, max_length=1)]


@router.get("/v1/models")
async def models(request: Request) -> Json:
    name = request.app.state.model_name
    model = {"id": name, "object": "model", "created": 0, "owned_by": "agent-trainer"}
    return {"object": "list", "data": [model]}


@router.post("/v1/chat/completions")
async def chat_completions(request: Request) -> Response:
    call, body = call_of(request), parse(_Chat, request)
    choice = (
        body.tool_choice if isinstance(body.tool_choice, str) else body.tool_choice.function.name
    )
    constraint = Constraint.of(body.response_format.enforced, body.tools, choice)
    prompt = partial(call.chat_prompt, plain_messages(body.messages), body.tools)
    answer = call.answer(body, prompt, body.stream, constraint)
    return await _respond(request, call, body, answer, body.tools if choice != "none" else [])


@router.post("/v1/completions")
async def completions(request: Request) -> Response:
    call, body = call_of(request), parse(_Text, request)
    given: Any = body.prompt
    if isinstance(given, list) and given and isinstance(given[0], str):
        given = given[0]
    answer = call.answer(body, partial(call.plain_prompt, given), body.stream)
    return await _respond(request, call, body, answer, [])


async def _respond(
    request: Request, call: Call, body: _Completion, answer: Answer, tools: list[Json]
) -> Response:
    shapes = Shapes(
        call.chat,
        request.app.state.model_name,
        is_chat=isinstance(body, _Chat),
        tools=tools or None,
        wants_logprobs=body.logprobs is not None and body.logprobs is not False,
        prompt=answer.prompt,
        prompt_tokens=answer.prompt_tokens,
        extras=answer.extras,
    )
    if body.stream:
        events = _events(shapes, answer.growing, body.stream_options.include_usage)
        return StreamingResponse(events, media_type="text/event-stream")
    return JSONResponse(shapes.whole(await while_connected(request, whole(answer.growing))))


async def _events(shapes: Shapes, growing: Growing, with_usage: bool) -> AsyncIterator[str]:
    try:
        async with aclosing(growing):
            async for replies in growing:
                yield shapes.events(replies)
        yield shapes.last_events(replies, with_usage)
    except Refusal as refusal:
        yield event(refusal.body)
