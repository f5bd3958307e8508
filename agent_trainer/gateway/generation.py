"""Replies for outside callers, on the run's own samplers."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import Request as HttpRequest

from agent_trainer.chat.reply import Reply
from agent_trainer.chat.template import Chat
from agent_trainer.chat.transcript import Prompt
from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.rollout.model_policy import ModelPolicy, Sampling
from agent_trainer.sampler.pool import SamplerPool
from agent_trainer.trajectory import Ids

T = TypeVar("T")

_MAX_REPLIES_IN_PROGRESS = 8192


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

    def policy(self, limits: EpisodeConfig, evaluation: bool = False) -> ModelPolicy:
        """A policy for one episode, or for one call outside any. Each call sets its temperature."""
        seed = secrets.randbits(63)
        return ModelPolicy(limits, seed, self.chat, self.pool.route(seed, evaluation))

    async def replies(
        self, policy: ModelPolicy, prompt: Prompt, sampling: Sampling, streamed: bool = False
    ) -> AsyncGenerator[list[Reply], None]:
        """`policy.replies`, within the gateway's limits and until the generator closes."""
        if self._in_progress + sampling.n > _MAX_REPLIES_IN_PROGRESS:
            raise Refusal(429, f"{_MAX_REPLIES_IN_PROGRESS} replies are in progress: ask for fewer")
        self._in_progress += sampling.n
        try:
            async with aclosing(
                policy.replies(prompt, sampling, streamed, self._watched)
            ) as growing:
                async for replies in growing:
                    yield replies
        finally:
            self._in_progress -= sampling.n

    async def _watched(self, work: Coroutine[Any, Any, Any]) -> None:
        """Runs a round of sampling that `close` can cancel. A sampler error stops the run."""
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
    """Awaits `work`. A disconnect cancels it, so that nothing more is sampled or recorded."""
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
