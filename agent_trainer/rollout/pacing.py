"""How many episodes of each task run at once, and whether they keep in step."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_log = logging.getLogger(__name__)


class Pacer:
    """Limits how many episodes of a task run at once, and can keep their turns in lockstep.

    In lockstep, episodes take their turns together, so timing cannot change a batch. Lockstep ends
    for good once an episode has waited `patience` seconds, so one stuck task cannot hold up a mix.
    """

    def __init__(self, max_running: int, lockstep: bool, patience: float | None = None) -> None:
        self._max_running, self._lockstep, self._patience = max_running, lockstep, patience
        self._places = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(max_running))
        self._unfinished: Counter[str] = Counter()
        self._ready = 0
        self._go = asyncio.Event()

    @asynccontextmanager
    async def episode(self, task: str) -> AsyncIterator[None]:
        self._unfinished[task] += 1
        try:
            await asyncio.sleep(0)  # Episodes that were launched together are all counted first.
            async with self._places[task]:
                yield
        finally:
            self._unfinished[task] -= 1
            self._release()

    async def turn(self) -> None:
        if not self._lockstep:
            await asyncio.sleep(0)
            return
        self._ready += 1
        # Deferred, so that the last to arrive waits too, and all resume in one pass of the loop.
        asyncio.get_running_loop().call_soon(self._release)
        try:
            async with asyncio.timeout(self._patience):
                await self._go.wait()
        except TimeoutError:
            if self._lockstep:
                _log.warning(
                    "an episode waited too long for the others to take their turns, so this run "
                    "leaves lockstep and will not repeat exactly"
                )
            self._lockstep = False
            self._go.set()

    def _release(self) -> None:
        running = sum(min(count, self._max_running) for count in self._unfinished.values())
        if self._ready and self._ready >= running:
            self._go.set()
            self._ready, self._go = 0, asyncio.Event()
