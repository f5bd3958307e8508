"""Which engine serves an episode, and how evaluation and training share the engines."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from agent_trainer.sampler.interface import Completion, Request, Sampler, Work
from agent_trainer.sampler.queue import QueuedSampler


class SamplerPool:
    def __init__(self, engines: Sequence[QueuedSampler], replies_each: int, by_seed: bool) -> None:
        """With `by_seed`, seed and not load picks an engine, so that the run repeats exactly."""
        self.engines, self.version = engines, -1
        self._capacity, self._by_seed = len(engines) * replies_each, by_seed
        self._training, self._evaluation = _Lane(), _Lane()

    def route(self, seed: int, evaluation: bool = False) -> Sampler:
        """A sampler for one episode to use in all its turns."""
        return _Route(self, self._evaluation if evaluation else self._training, seed)

    def close(self) -> None:
        for engine in self.engines:
            engine.close()

    def take_training_work(self) -> Work:
        """The sums over the training replies that have ended since the last call."""
        work, self._training.work = self._training.work, Work()
        return work

    def choose(self, seed: int) -> QueuedSampler:
        if self._by_seed:
            return self.engines[seed % len(self.engines)]
        return min(self.engines, key=lambda engine: engine.load)

    @contextmanager
    def evaluating(self, share: float | None) -> Iterator[None]:
        """Within the block, evaluation gets `share` of the batch places, and training the rest."""
        if share is not None:
            places = math.ceil(share * self._capacity)
            self._evaluation.set_limit(places)
            self._training.set_limit(self._capacity - places)
        try:
            yield
        finally:
            self._evaluation.set_limit(math.inf)
            self._training.set_limit(math.inf)


class _Route:
    """One episode's sampler. It stays with the engine that has the episode's keys and values.

    It chooses again when new weights empty the caches.
    """

    def __init__(self, pool: SamplerPool, lane: "_Lane", seed: int) -> None:
        self._pool, self._lane, self._seed = pool, lane, seed
        self._home: tuple[int, QueuedSampler] | None = None

    async def generate(self, request: Request) -> Completion:
        async with self._lane.place():
            if self._home is None or self._home[0] != self._pool.version:
                self._home = self._pool.version, self._pool.choose(self._seed)
            completion = await self._home[1].generate(request)
        self._lane.work.add(completion)
        return completion


class _Lane:
    """A semaphore whose limit can change."""

    def __init__(self) -> None:
        self._limit: float = math.inf
        self._taken = 0
        self.work = Work()
        self._waiting: deque[asyncio.Future[None]] = deque()

    def set_limit(self, limit: float) -> None:
        self._limit = limit
        self._let_in()

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._let_in()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._taken -= 1
            self._let_in()

    def _let_in(self) -> None:
        while self._waiting and self._taken < self._limit:
            if not (turn := self._waiting.popleft()).cancelled():
                self._taken += 1
                turn.set_result(None)
