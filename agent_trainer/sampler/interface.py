"""What episodes ask of a sampler, and the queue that batches their requests."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from agent_trainer.trajectory import FinishReason, Ids

Weights = Iterator[tuple[str, Any]]  # Whole tensors, by their names in a stock model.


@dataclass(frozen=True, order=True)
class Request:
    prompt_ids: Ids
    max_tokens: int
    temperature: float  # 0 is greedy.
    seed: int
    stop_ids: Ids


@dataclass(frozen=True)
class Completion:
    ids: Ids
    logprobs: tuple[float, ...]  # At the request's temperature; at 1 when greedy.
    versions: tuple[int, ...]
    finish_reason: FinishReason


class Sampler(Protocol):
    async def generate(self, request: Request) -> Completion: ...


class Engine(Protocol):
    """What a worker asks of the model that samples on its device."""

    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        """Take new requests by ticket, work for a short while, and return what finished."""

    def sleep(self) -> None:
        """Leave the device's memory to the learner until the next `publish`."""

    def publish(self, version: int, weights: Weights | None) -> None:
        """Empty the cache, and take new weights if there are any."""

    def close(self) -> None: ...


class QueuedSampler:
    """Feeds an engine, wherever it runs, with all requests that are waiting in one call."""

    def __init__(
        self, advance: Callable[[dict[int, Request]], Awaitable[dict[int, Completion]]]
    ) -> None:
        self._advance = advance
        self._tickets = itertools.count()
        self._unsent: dict[int, Request] = {}
        self._futures: dict[int, asyncio.Future[Completion]] = {}
        self._pump: asyncio.Task[None] | None = None

    async def generate(self, request: Request) -> Completion:
        ticket = next(self._tickets)
        self._unsent[ticket] = request
        future = self._futures[ticket] = asyncio.get_running_loop().create_future()
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._run())
        return await future

    async def _run(self) -> None:
        try:
            while self._futures:
                requests, self._unsent = self._unsent, {}
                for ticket, completion in (await self._advance(requests)).items():
                    if not (future := self._futures.pop(ticket)).done():
                        future.set_result(completion)
                await asyncio.sleep(0)  # Episodes that got a reply can join the next call.
        except Exception as error:
            futures, self._futures, self._unsent = self._futures, {}, {}
            for future in futures.values():
                if not future.done():
                    future.set_exception(error)
