"""One engine's requests, batched into calls."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from agent_trainer.sampler.interface import Completion, Request, Work

# (new requests by ticket, tickets that were cancelled) -> the replies that finished
Advance = Callable[[dict[int, Request], list[int]], Awaitable[dict[int, Completion]]]


class QueuedSampler:
    """Feeds one engine, wherever it runs. Each call takes all the requests that are waiting."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._tickets = itertools.count()
        self._futures: dict[int, asyncio.Future[Completion]] = {}
        self._unsent: dict[int, Request] = {}
        self._cancelled: list[int] = []
        self._pump: asyncio.Task[None] | None = None
        self._paused = self._draining = False
        self.work = Work()  # Whoever reads these sums resets them.

    @property
    def load(self) -> int:
        return len(self._futures)

    async def generate(self, request: Request) -> Completion:
        ticket = next(self._tickets)
        self._unsent[ticket] = request
        future = self._futures[ticket] = asyncio.get_running_loop().create_future()
        self._start()
        try:
            return await future
        except asyncio.CancelledError:
            if self._futures.pop(ticket, None) and not self._unsent.pop(ticket, None):
                self._cancelled.append(ticket)  # The next call takes it along.
            raise

    @asynccontextmanager
    async def paused(self, drain: bool) -> AsyncIterator[None]:
        """The engine gets no call within this block. With `drain`, its replies end first."""
        self._paused, self._draining = True, drain
        try:
            if self._pump:
                await asyncio.wait([self._pump])
            yield
        finally:
            self._paused = False
        self._start()

    def close(self) -> None:
        """Stops calling the engine. Do this before the engine is closed."""
        if self._pump:
            self._pump.cancel()

    def _has_work(self) -> bool:
        if self._paused:
            return self._draining and len(self._futures) > len(self._unsent)
        return bool(self._futures)

    def _start(self) -> None:
        if self._has_work() and (self._pump is None or self._pump.done()):
            self._pump = asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            while self._has_work():
                requests: dict[int, Request] = {}
                if not self._paused:
                    requests, self._unsent = self._unsent, {}
                cancelled, self._cancelled = self._cancelled, []
                started = time.perf_counter()
                finished = await self._advance(requests, cancelled)
                self.work.seconds += time.perf_counter() - started
                for ticket, completion in finished.items():
                    self.work.add(completion)
                    if (future := self._futures.pop(ticket, None)) and not future.done():
                        future.set_result(completion)
                await asyncio.sleep(0)  # Episodes that got a reply can join the next call.
        except Exception as error:
            futures, self._futures, self._unsent = self._futures, {}, {}
            for future in futures.values():
                if not future.done():
                    future.set_exception(error)
