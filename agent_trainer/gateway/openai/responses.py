"""OpenAI's Responses route. It makes the same prompts as chat completions do."""

import itertools
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from agent_trainer.chat.constraints import Constraint
from agent_trainer.chat.messages import Message, plain_messages
from agent_trainer.gateway.blocks import Block, Blocks, Change, named_event
from agent_trainer.gateway.calls import Answer, call_of
from agent_trainer.gateway.generation import while_connected
from agent_trainer.gateway.openai.response_input import Item, ResponseRequest, as_messages
from agent_trainer.gateway.openai.shapes import Json
from agent_trainer.gateway.refusal import Refusal, parse

_KEPT_CONVERSATIONS = 4096  # The latest responses, which `previous_response_id` can name.
_DELTAS = {"reasoning": "reasoning_text", "text": "output_text", "call": "function_call_arguments"}

router = APIRouter()


@router.post("/v1/responses")
async def responses(request: Request) -> Response:
    call, body = call_of(request), parse(ResponseRequest, request)
    items = [*_earlier_items(request, body.previous_response_id), *body.input]
    if not items:
        raise Refusal(400, "input is empty: send text or messages")
    system = [Message("system", body.instructions)] if body.instructions else []
    messages = [*system, *plain_messages(as_messages(items))]
    tools = [tool.as_in_chat() for tool in body.tools]
    choice = body.tool_choice if isinstance(body.tool_choice, str) else body.tool_choice.name
    schema = None if body.text.format.type == "text" else body.text.format.json_schema
    constraint = Constraint.of(schema, tools, choice)
    answer = call.answer(body, partial(call.chat_prompt, messages, tools), body.stream, constraint)
    blocks = Blocks(answer, call.chat.format, [] if choice == "none" else tools)
    response = _Response(request, body, items, answer, blocks)
    if body.stream:
        return StreamingResponse(response.events(), media_type="text/event-stream")
    await while_connected(request, blocks.complete())
    return JSONResponse(response.finished())


def _earlier_items(request: Request, name: str | None) -> list[Item]:
    if name is None:
        return []
    if (items := request.app.state.conversations.get((request.state.key, name))) is None:
        raise Refusal(400, "previous_response_id names no recent response: send the whole input")
    return items


class _Response:
    def __init__(
        self,
        request: Request,
        body: ResponseRequest,
        items: list[Item],
        answer: Answer,
        blocks: Blocks,
    ) -> None:
        self._request, self._body, self._items = request, body, items
        self._answer, self._blocks = answer, blocks
        echoed = body.model_dump(
            include={"instructions", "previous_response_id", "tools", "tool_choice"}
        )
        self._started: Json = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": request.app.state.model_name,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            **echoed,
            **answer.extras,
        }

    def finished(self) -> Json:
        """The whole response, which a later request can then continue."""
        output, reply = list(map(_item, self._blocks.blocks)), self._blocks.reply
        if self._body.store and reply.ids:
            self._remember(output)
        is_cut_off, prompt_tokens = reply.finish_reason == "length", self._answer.prompt_tokens
        return self._started | {
            "status": "incomplete" if is_cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
            "output": output,
            "usage": {
                "input_tokens": prompt_tokens,
                "output_tokens": len(reply.ids),
                "total_tokens": prompt_tokens + len(reply.ids),
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        }

    async def events(self) -> AsyncIterator[str]:
        numbers = itertools.count()

        def sent(kind: str, **fields: object) -> str:
            return named_event({"type": kind, "sequence_number": next(numbers), **fields})

        yield sent("response.created", response=self._started)
        yield sent("response.in_progress", response=self._started)
        try:
            async for change in self._blocks.changes():
                for kind, fields in _events_of(change):
                    yield sent(f"response.{kind}", output_index=change.index, **fields)
        except Refusal as refusal:
            yield sent("error", message=str(refusal), code=None, param=None)
        else:
            response = self.finished()
            yield sent(f"response.{response['status']}", response=response)

    def _remember(self, output: list[Json]) -> None:
        conversations = self._request.app.state.conversations
        said = ResponseRequest.model_validate({"input": output}).input
        conversations[self._request.state.key, self._started["id"]] = [*self._items, *said]
        if len(conversations) > _KEPT_CONVERSATIONS:
            conversations.popitem(last=False)


def _item(block: Block, status: str = "completed") -> Json:
    if block.kind == "call":
        call = {"call_id": f"call_{block.id}", "name": block.name, "arguments": block.text}
        return {"type": "function_call", "id": f"fc_{block.id}", "status": status, **call}
    common = {"status": status, "content": [_part(block)] if status == "completed" else []}
    if block.kind == "reasoning":
        return {"type": "reasoning", "id": f"rs_{block.id}", "summary": [], **common}
    return {"type": "message", "id": f"msg_{block.id}", "role": "assistant", **common}


def _part(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": []}


def _events_of(change: Change) -> Iterator[tuple[str, Json]]:
    block, has_part = change.block, change.block.kind != "call"
    place: Json = {"item_id": _item(block)["id"], **({"content_index": 0} if has_part else {})}
    text_place: Json = place | ({"logprobs": []} if block.kind == "text" else {})
    if change.stage == "start":
        yield "output_item.added", {"item": _item(block, "in_progress")}
        if has_part:
            yield "content_part.added", place | {"part": _part(block)}
    elif change.stage == "delta":
        yield f"{_DELTAS[block.kind]}.delta", text_place | {"delta": change.added}
    else:
        whole = {"text": block.text} if has_part else {"arguments": block.text, "name": block.name}
        yield f"{_DELTAS[block.kind]}.done", text_place | whole
        if has_part:
            yield "content_part.done", place | {"part": _part(block)}
        yield "output_item.done", {"item": _item(block)}
