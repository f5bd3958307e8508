"""The token-exact `/generate`, in the dialects of Atropos's vLLM and SGLang clients."""

from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from pydantic import Field, StrictInt

from agent_trainer.chat.reply import Reply
from agent_trainer.gateway.atropos.groups import undoubled
from agent_trainer.gateway.calls import call_of
from agent_trainer.gateway.generation import while_connected, whole
from agent_trainer.gateway.openai.shapes import Json
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Body, Items, parse

router = APIRouter()


class _TokenPrompt(Body):
    prompt_token_ids: Items[StrictInt]


class _Vllm(Options):
    prompt: _TokenPrompt | str


class _Sglang(Body):
    input_ids: Items[StrictInt] = Field([])
    text: str = ""
    sampling_params: dict[str, Any] = Field({})


@router.post("/generate")
async def generate(request: Request) -> Response:
    call = call_of(request)
    options: Options
    if vllm := isinstance(request.state.body, dict) and "prompt" in request.state.body:
        options = body = parse(_Vllm, request)
        given = body.prompt if isinstance(body.prompt, str) else body.prompt.prompt_token_ids
    else:
        other = parse(_Sglang, request)
        options, given = parse(Options, other.sampling_params), other.input_ids or other.text
    if isinstance(given, list):
        call.check_tokens(len(given) // 2)  # Up to half may be doubled end tokens.
        given = [given[n] for n in undoubled(given, call.chat.stop_ids)]
    prompt = call.plain_prompt(given)
    sampling = call.sampling(options, prompt)
    replies = await while_connected(request, whole(call.replies(prompt, sampling)))
    extras = {"overridden": sampling.overridden} if sampling.overridden else {}
    if vllm:
        return JSONResponse(_as_vllm(replies) | {"prompt": prompt.piece.text} | extras)
    results = [_as_sglang(reply, len(prompt.piece.ids)) | extras for reply in replies]
    return JSONResponse(results if sampling.n > 1 else results[0])


def _as_vllm(replies: list[Reply]) -> Json:
    return {
        "text": [reply.text for reply in replies],
        "logprobs": [
            [[{token: logprob}] for token, logprob in zip(r.ids, r.logprobs, strict=True)]
            for r in replies
        ],
        "finish_reasons": [reply.finish_reason for reply in replies],
    }


def _as_sglang(reply: Reply, prompt_tokens: int) -> Json:
    pairs = zip(reply.logprobs, reply.ids, strict=True)
    meta = {
        "output_token_logprobs": [[logprob, token, None] for logprob, token in pairs],
        "finish_reason": {"type": reply.finish_reason},
        "prompt_tokens": prompt_tokens,
        "completion_tokens": len(reply.ids),
    }
    return {"text": reply.text, "output_ids": reply.ids, "meta_info": meta}
