"""Anthropic's Messages route. It makes the same prompts as chat completions do."""

import json
import secrets
from collections.abc import AsyncIterator
from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from agent_trainer.chat.constraints import Constraint
from agent_trainer.gateway.anthropic.message_input import Json, MessageRequest
from agent_trainer.gateway.blocks import Block, Blocks, Change, named_event
from agent_trainer.gateway.calls import call_of
from agent_trainer.gateway.generation import while_connected
from agent_trainer.gateway.refusal import Refusal, parse

_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}

router = APIRouter()


# Anthropic's clients add /v1 themselves, so the second path lets them take OpenAI's base URL.
@router.post("/v1/messages")
@router.post("/v1/v1/messages")
async def messages(request: Request) -> Response:
    call, body = call_of(request), parse(MessageRequest, request)
    tools, choice = [tool.as_in_chat() for tool in body.tools], body.tool_choice.as_in_chat
    schema = body.output_config.format.json_schema if body.output_config.format else None
    prompt = partial(call.chat_prompt, body.as_messages(), tools)
    answer = call.answer(body, prompt, body.stream, Constraint.of(schema, tools, choice))
    blocks = Blocks(answer, call.chat.format, [] if choice == "none" else tools)
    usage = {"input_tokens": answer.prompt_tokens, "output_tokens": 0}
    started = {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": request.app.state.model_name,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage,
        **answer.extras,
    }
    if body.stream:
        return StreamingResponse(_events(started, blocks), media_type="text/event-stream")
    await while_connected(request, blocks.complete())
    content, usage["output_tokens"] = list(map(_content, blocks.blocks)), len(blocks.reply.ids)
    return JSONResponse(started | _ending(blocks) | {"content": content})


@router.post("/v1/messages/count_tokens")
@router.post("/v1/v1/messages/count_tokens")
async def count_tokens(request: Request) -> Json:
    call, body = call_of(request), parse(MessageRequest, request)
    prompt = call.chat_prompt(body.as_messages(), [tool.as_in_chat() for tool in body.tools])
    return {"input_tokens": len(prompt.piece.ids)}


def _content(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    call = {"id": f"toolu_{block.id}", "name": block.name, "input": json.loads(block.text or "{}")}
    return {"type": "tool_use", **call}


def _ending(blocks: Blocks) -> Json:
    reply = blocks.reply
    if not reply.ids:
        reason = "model_context_window_exceeded"
    elif reply.finish_reason == "length":
        reason = "max_tokens"
    elif blocks.blocks[-1].kind == "call":
        reason = "tool_use"
    else:
        reason = "stop_sequence" if reply.stop else "end_turn"
    return {"stop_reason": reason, "stop_sequence": reply.stop or None}


async def _events(started: Json, blocks: Blocks) -> AsyncIterator[str]:
    yield named_event({"type": "message_start", "message": started})
    try:
        async for change in blocks.changes():
            yield named_event(_event_of(change))
    except Refusal as refusal:
        yield named_event(refusal.anthropic_body)
    else:
        usage = {"output_tokens": len(blocks.reply.ids)}
        yield named_event({"type": "message_delta", "delta": _ending(blocks), "usage": usage})
        yield named_event({"type": "message_stop"})


def _event_of(change: Change) -> Json:
    event: Json = {"type": f"content_block_{change.stage}", "index": change.index}
    if change.stage == "start":
        event["content_block"] = _content(change.block)
    elif change.stage == "delta":
        kind, field = _DELTAS[change.block.kind]
        event["delta"] = {"type": kind, field: change.added}
    return event
