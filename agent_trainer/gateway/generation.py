"""Replies for outside callers, on the run's own samplers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import Request as HttpRequest

from agent_trainer.concurrency import together
from agent_trainer.gateway.options import Sampling
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.rollout.chat import Chat
from agent_trainer.sampler.interface import Request, Sampler
from agent_trainer.sampler.pool import SamplerPool
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import FinishReason, Ids

T = TypeVar("T")

# Engines know no text. So a reply that is streamed or has stop strings grows by this many tokens
# at a time, from the keys and values that the engine has kept.
_CHUNK_TOKENS = 16
_MAX_REPLIES_IN_PROGRESS = 8192


@dataclass
class Reply:
    """`ids` end with the token that completed a stop string, which `text` leaves out."""

    ids: Ids = ()
    logprobs: tuple[float, ...] = ()
    versions: tuple[int, ...] = ()
    text: str = ""  # So far, and only what later tokens cannot change.
    stop: str = ""  # The string that ended it.
    finish_reason: FinishReason | None = None


@dataclass
class Generator:
    pool: SamplerPool
    chat: Chat
    vocabulary: int
    on_failure: Callable[[Exception], None]
    _work: set[asyncio.Task[Any]] = field(default_factory=set)
    _in_progress: int = 0
    _closed: bool = False

    def close(self) -> None:
        self._closed = True
        for task in self._work:
            task.cancel()

    def check(self, ids: Ids, name: str) -> None:
        if ids and not 0 <= min(ids) <= max(ids) < self.vocabulary:
            raise Refusal(
                400,
                f"{name} holds ids outside the model's vocabulary of {self.vocabulary}: "
                "use the tokenizer of the model that is trained",
            )

    async def replies(
        self, prompt: Ids, sampling: Sampling, sampler: Sampler, streamed: bool = False
    ) -> AsyncGenerator[list[Reply], None]:
        """The same list each time that its replies have grown. The last time, all have ended."""
        if self._in_progress + sampling.n > _MAX_REPLIES_IN_PROGRESS:
            raise Refusal(429, f"{_MAX_REPLIES_IN_PROGRESS} replies are in progress: ask for fewer")
        replies = [Reply() for _ in range(sampling.n)]
        chunk = _CHUNK_TOKENS if streamed or sampling.stops else sampling.max_tokens

        async def grow(index: int, reply: Reply) -> None:
            count = min(chunk, sampling.max_tokens - len(reply.ids))
            seed = derive_seed(sampling.seed, index, len(reply.ids))
            new = await sampler.generate(
                Request(prompt + reply.ids, count, sampling.temperature, seed, self.chat.stop_ids)
            )
            reply.ids += new.ids
            reply.logprobs += new.logprobs
            reply.versions += new.versions
            if new.finish_reason == "stop" or len(reply.ids) >= sampling.max_tokens:
                reply.finish_reason = new.finish_reason
            self._read(reply, sampling, len(reply.ids) - len(new.ids))

        self._in_progress += sampling.n
        try:
            while growing := [(n, r) for n, r in enumerate(replies) if not r.finish_reason]:
                await self._watched(together(grow(*one) for one in growing))
                yield replies
        finally:
            self._in_progress -= sampling.n

    def _read(self, reply: Reply, sampling: Sampling, known: int) -> None:
        """Its first `known` tokens hold no stop string."""
        text = self.chat.sampled_reply(reply.ids)[0]
        if any(stop in text for stop in sampling.stops):
            for count in range(known + 1, len(reply.ids) + 1):
                text = self.chat.sampled_reply(reply.ids[:count])[0]
                if found := [(text.index(s), s) for s in sampling.stops if s in text]:
                    break
            end, reply.stop = min(found)
            reply.ids, reply.logprobs = reply.ids[:count], reply.logprobs[:count]
            reply.versions, reply.finish_reason = reply.versions[:count], "stop"
            text = text[:end] + reply.stop * sampling.keeps_stop
        elif not reply.finish_reason:  # It may end in part of a character or of a stop string.
            text = text.rstrip("\ufffd")
            text = text[: max(0, len(text) + 1 - max(map(len, sampling.stops), default=1))]
        reply.text = text

    async def _watched(self, work: Coroutine[Any, Any, Any]) -> None:
        """A fault of a sampler stops the run."""
        self._work.add(task := asyncio.create_task(work))
        if self._closed:
            task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            self._work.discard(task)
            task.cancel()
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.on_failure(error)
        if task.cancelled() or task.exception():
            raise Refusal(503, "the trainer is stopping")


async def while_connected(request: HttpRequest, work: Coroutine[Any, Any, T]) -> T:
    """Nothing is sampled or recorded for a caller that has gone."""
    task, gone = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise Refusal(400, "the connection was closed")
        return task.result()
    finally:
        task.cancel()
        gone.cancel()


async def whole(growing: AsyncIterator[list[Reply]]) -> list[Reply]:
    return [replies async for replies in growing][-1]
