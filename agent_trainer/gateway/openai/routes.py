"""Chat and text completions. A call with an episode's key becomes a turn of that episode."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import Field, StrictInt

from agent_trainer.chat.messages import OpenAiMessage, plain_messages
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.transcript import Prompt
from agent_trainer.gateway.calls import Call, ContextOverflow
from agent_trainer.gateway.generation import while_connected, whole
from agent_trainer.gateway.openai.shapes import Json, Shapes, event
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Body, Items, Refusal, parse
from agent_trainer.gateway.state import Gateway

OVERFLOW = "Exceeded max model context length. token_overflow"  # AgentJet's clients look for this.

router = APIRouter()


class _StreamOptions(Body):
    include_usage: bool = False


class _Completion(Options):
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()


class _Chat(_Completion):
    messages: Items[OpenAiMessage] = Field(min_length=1, max_length=8192)
    tools: Items[dict[str, Any]] = Field([], max_length=512)
    tool_choice: Literal["auto", "none"] = "auto"


class _Text(_Completion):
    prompt: str | Items[StrictInt] | Annotated[Items[str], Field(min_length=1, max_length=1)]


@router.get("/health")
async def health(request: Request) -> Json:
    request.app.state.gateway.ready()
    return {"status": "ok"}


@router.get("/v1/models")
async def models(request: Request) -> Json:
    name = request.app.state.gateway.model_name
    model = {"id": name, "object": "model", "created": 0, "owned_by": "agent-trainer"}
    return {"object": "list", "data": [model]}


@router.post("/v1/chat/completions")
async def chat_completions(request: Request) -> Response:
    call, body = Call.of(request), parse(_Chat, request)
    messages = plain_messages(body.messages)

    def prompt() -> Prompt:
        call.check_text(" ".join([*(text for _, text in messages), *map(str, body.tools)]))
        return call.policy.transcript.chat_prompt(messages, body.tools)

    return await _respond(request, call, body, prompt)


@router.post("/v1/completions")
async def completions(request: Request) -> Response:
    call, body = Call.of(request), parse(_Text, request)
    given: Any = body.prompt
    if isinstance(given, list) and given and isinstance(given[0], str):
        given = given[0]
    return await _respond(request, call, body, lambda: call.plain_prompt(given))


async def _respond(
    request: Request, call: Call, body: _Completion, make_prompt: Callable[[], Prompt]
) -> Response:
    gateway: Gateway = request.app.state.gateway
    tools = body.tools if isinstance(body, _Chat) and body.tool_choice == "auto" else []
    wants_logprobs = body.logprobs is not None and body.logprobs is not False
    kinds = isinstance(body, _Chat), tools or None, wants_logprobs
    extras: Json
    try:
        prompt = make_prompt()
        sampling = call.sampling(body, prompt)
    except ContextOverflow as overflow:
        if call.episode is None:
            raise
        text, count, extras = "", overflow.tokens, {"context_overflow": True}
        growing = _overflowed(call, body.n, str(overflow))
    else:
        text, count = prompt.piece.text, len(prompt.piece.ids)
        extras = {"overridden": sampling.overridden} if sampling.overridden else {}
        growing = call.replies(prompt, sampling, body.stream)
    shapes = Shapes(call.generator.chat, gateway.model_name, *kinds, text, count, extras)
    if body.stream:
        events = _events(shapes, growing, body.stream_options.include_usage)
        return StreamingResponse(events, media_type="text/event-stream")
    return JSONResponse(shapes.whole(await while_connected(request, whole(growing))))


async def _overflowed(call: Call, count: int, reason: str) -> AsyncIterator[list[Reply]]:
    """The episode stays open, so that its client can still score what came before."""
    assert call.episode is not None
    with call.episode.calling(0):
        call.episode.overflowed = True
    yield [Reply(text=f"{OVERFLOW}: {reason}", finish_reason="length")] * count


async def _events(shapes: Shapes, growing: Any, with_usage: bool) -> AsyncIterator[str]:
    try:
        async with aclosing(growing):
            async for replies in growing:
                yield shapes.events(replies)
        yield shapes.last_events(replies, with_usage)
    except Refusal as refusal:
        yield event(refusal.body)
