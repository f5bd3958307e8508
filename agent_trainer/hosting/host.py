"""Lends one hook to the episodes that need it: inline while it is quick, else in processes."""

import asyncio
import logging
import math
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from agent_trainer import console
from agent_trainer.hosting.alarm import on_main_thread
from agent_trainer.hosting.call import Call
from agent_trainer.hosting.driver import Driver, Job, ThreadHeld, outside_any_loop
from agent_trainer.hosting.pickling import MAX_COPY_BYTES, CannotSend, pickled
from agent_trainer.hosting.processes import CORES, Pool, Seat, fork_server
from agent_trainer.hosting.random_state import of_this_episode
from agent_trainer.thread_times import wanted_time
from agent_trainer.user_code.faults import HookError, HookTimeoutError

Placement = Literal[
    "auto",  # Inline until it is seen to wait, and from then on in processes.
    "loop",  # Directly on the event loop: it is async, or it is ours and never waits.
    "inline",  # In this process like `auto`, but it never moves to others.
    "process",  # Each instance in a process of its own.
    "thread",  # In a thread: it waits for other programs, under time limits of its own.
]

_SHORT_WAIT_SECONDS = 0.005
_SHORT_WAITS_IN_A_ROW = 4  # Fewer could be the scheduler's doing.
_HELD_UP_SECONDS = 3.0  # How long a quick hook waits for the thread before it moves as well.
_COSTLY_BUILD_SECONDS, _BUILDS_TIMED = 0.05, 8

_threads = ThreadPoolExecutor(CORES)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    timeout_seconds: float  # The limit for one call.
    max_processes: int


class Adapter:
    """Our wrapper around the user's object. An adapter that has state builds it in `open`."""

    has_state = False

    def open(self) -> Any: ...

    def close(self) -> Any: ...


class Host:
    """Makes one hook's adapters, and decides where their calls run."""

    def __init__(
        self,
        label: str,
        make: Callable[[], Adapter],
        limits: Limits,
        placement: Placement = "auto",
        reusable: bool = False,
        uses_global_random: bool = True,
    ) -> None:
        """`label` names the hook in messages. A `reusable` adapter serves episode after episode."""
        # Threads run side by side, so they cannot take turns with the global generators.
        self.lends_random_state = uses_global_random and placement != "thread"
        self.label, self.make, self.limits, self._reusable = label, make, limits, reusable
        self.placement: Placement = placement
        if placement == "auto" and not limits.max_processes:
            self.placement = "inline"
        # Off the main thread, a call could neither use signals nor be interrupted.
        self.waits = placement == "process" or (self.placement == "auto" and not on_main_thread())
        self._has_time_limit = on_main_thread()
        self._pool: Pool | None = None
        self._cannot_leave = False
        self._idle: list[Hosted] = []
        self._short_waits: Counter[str] = Counter()  # In a row, by method.
        self._build_seconds: list[float] = []
        if self.placement == "auto":
            fork_server()  # So that it is ready if a call waits.

    async def aclose(self) -> None:
        try:
            while self._idle:
                await self._idle.pop().close()
        except HookError as error:
            _log.warning("%s did not close: %s", self.label, error)
        finally:
            if self._pool:
                self._pool.close()

    @asynccontextmanager
    async def lend(self) -> AsyncIterator["Hosted"]:
        """Lends an adapter to one episode. One that has met an error is never lent again."""
        hosted, keep = self._idle.pop() if self._idle else Hosted(self), False
        try:
            await hosted.open()
            yield hosted
            keep = self._reusable
        finally:
            if keep:
                self._idle.append(hosted)
            else:
                await hosted.close()

    @property
    def pool(self) -> Pool | None:
        """The hook's process pool, or None if the hook cannot be copied into other processes."""
        if self._pool is None and not self._cannot_leave:
            try:
                if len(make := pickled(self.make)) > MAX_COPY_BYTES:
                    raise CannotSend(f"it holds {len(make) / 1e6:.0f} MB")
                limit = math.inf if self.placement == "process" else self.limits.max_processes
                self._pool = Pool(make, limit, shares=self.make().has_state)
            except CannotSend as error:
                self.stay_inline(error)
        return None if self._cannot_leave else self._pool

    def stay_inline(self, cause: CannotSend) -> None:
        if not self._cannot_leave:
            _log.warning(
                "%s cannot be copied into another process (%s), so its calls run one at a time "
                "in this one%s. To overlap them, make it async, or build what it holds inside it",
                *(self.label, cause, "" if self._has_time_limit else ", with no time limit"),
            )
        self._cannot_leave = True

    def note_waiting(self, cause: str = "wait") -> None:
        if not self.waits and self.placement == "auto":
            self.waits = True
            if self.pool:
                console.say(
                    f"Calls to {self.label} {cause}, so up to {self.limits.max_processes} "
                    "processes now make them, each with its own copy of global variables."
                )

    async def wait_for_the_thread(self, driver: Driver) -> None:
        """Waits while another hook's call holds the thread.

        That is rare and mostly brief, so this hook moves to processes only after a long wait.
        """
        deadline = time.monotonic() + _HELD_UP_SECONDS
        while driver.is_held and not self.waits:
            await asyncio.sleep(0.01)
            if driver.is_held and time.monotonic() > deadline:
                self.note_waiting("are held up by another hook")

    def busy_clock(self, what: str) -> Callable[[], float]:
        """Measures how busy a call is. The fairer clock is slower, so it only checks a doubt."""
        return wanted_time if self._short_waits[what] else time.process_time

    def note_call(self, what: str, seconds: float, busy_seconds: float) -> None:
        waited = seconds > _SHORT_WAIT_SECONDS and busy_seconds < seconds / 5
        self._short_waits[what] = self._short_waits[what] + 1 if waited else 0
        if self._short_waits[what] >= _SHORT_WAITS_IN_A_ROW:
            self.note_waiting()

    def note_build(self, seconds: float) -> None:
        if self._reusable or len(self._build_seconds) == _BUILDS_TIMED:
            return
        self._build_seconds.append(seconds)
        usual = statistics.median(self._build_seconds)
        if len(self._build_seconds) == _BUILDS_TIMED and usual > _COSTLY_BUILD_SECONDS:
            _log.warning(
                "%s takes %.2g s to build for each episode. If reset() restores all its state, "
                "give its class `reusable = True`, and one instance will serve many episodes",
                *(self.label, usual),
            )


class Hosted:
    """One adapter. It starts in this process, and may move to another between two calls."""

    def __init__(self, host: Host) -> None:
        self._host, self._adapter = host, host.make()
        self._is_open = self._is_stuck_here = False
        self._seat: tuple[Pool, Seat] | None = None
        self._last_in_thread: Future[Any] | None = None

    async def call(self, method: Callable[..., Any], *args: Any, what: str = "") -> Any:
        """Calls a method of the adapter. Raises HookError for any error in the user's code."""
        host = self._host
        what, seconds = what or f"{method.__name__}()", host.limits.timeout_seconds
        random = of_this_episode.get() if host.lends_random_state else None
        call = Call(what, method, args, seconds, random)
        if self._seat:
            return await self._seat[1].call(call)
        if host.placement == "thread":
            return await call.finish(await self._in_thread(call))
        if host.placement == "loop":
            return await call.finish(call.make(self._adapter))
        if host.placement == "inline":
            return await call.finish(await self._inline(call, None))
        while True:
            if driver := Driver.of_running_loop():
                await host.wait_for_the_thread(driver)
            if host.waits and not self._is_stuck_here:
                with suppress(CannotSend):
                    return await self._after_moving(call)
                self._is_stuck_here = True
            with suppress(ThreadHeld):
                return await call.finish(await self._inline(call, driver))

    async def open(self) -> None:
        if self._adapter.has_state and not self._is_open:
            self._host.note_build(await self.call(_timed_open, what="building it"))
            self._is_open = True

    async def close(self) -> None:
        """Closes the adapter, even if its episode was cancelled in the middle of a call."""
        try:
            if self._seat:
                await self._seat[1].process.settle()
            if self._adapter.has_state and (not self._seat or self._seat[1].process.is_alive):
                await self.call(type(self._adapter).close)
        finally:
            if self._seat:
                await self._seat[0].give_back(self._seat[1])

    async def _inline(self, call: Call, driver: Driver | None) -> Any:
        host, took = self._host, [0.0, 0.0]

        def work() -> Any:
            busy = host.busy_clock(call.what)
            started = time.monotonic(), busy()
            try:
                return call.make(self._adapter)
            finally:
                took[:] = time.monotonic() - started[0], busy() - started[1]

        try:
            if driver is None:
                with outside_any_loop():  # The hook may run one of its own.
                    return work()
            can_leave = not self._is_stuck_here
            return await driver.submit(Job(work, call.seconds / 4, host.note_waiting, can_leave))
        except HookTimeoutError:
            host.note_waiting()
            raise
        finally:
            if took[0]:
                host.note_call(call.what, *took)

    async def _after_moving(self, call: Call) -> Any:
        """Makes the call in a process, to which the adapter's present state is copied first."""
        if (pool := self._host.pool) is None:
            raise CannotSend
        state = pickled(self._adapter) if self._is_open else None
        try:
            self._seat = pool, await pool.take()
        except CannotSend as error:
            self._host.stay_inline(error)
            raise
        try:
            return await self._seat[1].call(call, state)
        except CannotSend:
            seat, self._seat = self._seat[1], None
            await pool.give_back(seat)
            raise

    async def _in_thread(self, call: Call) -> Any:
        def work(earlier: Future[Any] | None) -> Any:
            if earlier and not earlier.cancelled():  # Its episode may have been cancelled.
                wait([earlier])
            return call.make(self._adapter)

        self._last_in_thread = _threads.submit(partial(work, self._last_in_thread))
        answer = asyncio.wrap_future(self._last_in_thread)
        return await (asyncio.shield(answer) if call.what == "close()" else answer)


def _timed_open(adapter: Adapter) -> float:
    started = time.monotonic()
    adapter.open()
    return time.monotonic() - started
