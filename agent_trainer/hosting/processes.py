"""A bounded pool of processes for one hook."""

import asyncio
import itertools
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cache
from multiprocessing import forkserver
from multiprocessing.context import ForkServerContext
from pathlib import Path
from types import ModuleType
from typing import Any

from agent_trainer.hosting import child
from agent_trainer.hosting.call import Call
from agent_trainer.hosting.child import Order
from agent_trainer.hosting.module_state import state_of
from agent_trainer.hosting.pickling import CannotSend, pickled
from agent_trainer.limits import usable_cores
from agent_trainer.user_code.faults import HookError
from agent_trainer.user_code.loading import user_folders

CORES = usable_cores()

_START_SECONDS = 600  # To import the user's modules.
_GRACE_SECONDS = 3.0  # For a process to interrupt its own call, or to end one that was cancelled.


@cache
def fork_server() -> ForkServerContext:
    """Starts the fork server without waiting. A process forked from it starts in milliseconds."""
    context = multiprocessing.get_context("forkserver")
    standard = sorted(sys.stdlib_module_names & sys.modules.keys())  # A hook may import them too.
    context.set_forkserver_preload([*standard, child.__name__, "agent_trainer.rollout.adapters"])
    with chdir(Path(__file__).parents[2]):  # It imports from its working folder first.
        forkserver.ensure_running()
    return context


class Process:
    """A child process with one adapter, or at the pool's limit several, whose calls take turns."""

    def __init__(self) -> None:
        self._pipe, far_end = fork_server().Pipe()
        arguments = far_end, dict(os.environ), user_folders()
        self._process = fork_server().Process(target=child.serve, args=arguments)
        with _hiding_the_main_script():
            self._process.start()
        far_end.close()
        self.seats: set[int] = set()
        self.is_alive = True
        self._turn = asyncio.Lock()
        self._exchanges: set[asyncio.Task[Any]] = set()

    async def ask(self, message: bytes, call: Call | None = None) -> Any:
        """Sends a message and returns the answer.

        If the caller is cancelled, the answer is still read, so the next caller does not get it.
        """
        exchange = asyncio.create_task(self._exchange(message, call))
        self._exchanges.add(exchange)
        exchange.add_done_callback(self._exchanges.discard)
        if isinstance(answer := await asyncio.shield(exchange), Exception):
            raise answer
        return answer

    async def settle(self) -> None:
        """Waits briefly for a cancelled call's answer, and kills a process that gives none."""
        if self._exchanges and len(self.seats) == 1:
            _, unanswered = await asyncio.wait(self._exchanges, timeout=_GRACE_SECONDS)
            if unanswered:
                self.kill()

    def kill(self) -> None:
        """Kills the process. An exchange under way then finds the pipe closed."""
        if self.is_alive:
            self.is_alive = False
            self._process.kill()
            self._process.join()

    async def _exchange(self, message: bytes, call: Call | None) -> Any:
        """Sends and receives. An error is returned, not raised, since nobody may be waiting."""
        async with self._turn:
            try:
                self._pipe.send_bytes(message)
                if await self._answered(call.seconds + _GRACE_SECONDS if call else _START_SECONDS):
                    answer = self._pipe.recv()
                    if call and call.random and answer.random:
                        call.random.states = answer.random.states
                    return answer.value
            except (EOFError, OSError):
                self.kill()
                return HookError(f"its process died in {call.what if call else 'starting'}")
            self.kill()
            return call.timeout() if call else HookError("its process did not start")

    async def _answered(self, seconds: float) -> bool:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pipe.fileno(), readable.set)
        timer = loop.call_later(seconds, readable.set)
        try:
            await readable.wait()
        finally:
            timer.cancel()
            loop.remove_reader(self._pipe.fileno())
        return self._pipe.poll()


class Seat:
    """One adapter's place in a process."""

    def __init__(self, process: Process, number: int) -> None:
        self.process, self.number = process, number
        process.seats.add(number)

    async def call(self, call: Call, moving_in: bytes | None = None) -> Any:
        return await self.process.ask(pickled(Order(self.number, call, moving_in)), call)


class Pool:
    """One hook's processes. They start as they are needed, at most one for each core at a time.

    So a hook whose imports are slow gets few processes, which work off the calls meanwhile.
    """

    def __init__(self, make: bytes, limit: float, shares: bool) -> None:
        """At the `limit`, a new adapter joins a busy process if `shares`, or else waits."""
        self._make, self._limit, self._shares = make, limit, shares
        self._ready: list[Process] = []
        self._starting: dict[Process, asyncio.Task[None]] = {}
        self._numbers, self._waiting = itertools.count(), 0
        self._changed = asyncio.Event()
        self._fault: Exception | None = None
        self._module_state = b""  # Taken once, so that all processes start alike.

    async def take(self) -> Seat:
        """Waits for a place in a process. Raises CannotSend if no process can load the hook."""
        self._waiting += 1
        try:
            while (process := self._choose()) is None:
                self._changed.clear()
                await self._changed.wait()
        finally:
            self._waiting -= 1
        return Seat(process, next(self._numbers))

    async def give_back(self, seat: Seat) -> None:
        try:
            await seat.process.settle()
            if seat.process.is_alive:
                await seat.process.ask(pickled(Order(seat.number, None)))
        finally:
            seat.process.seats.discard(seat.number)
            self._changed.set()

    def close(self) -> None:
        for process in [*self._ready, *self._starting]:
            process.kill()

    def _choose(self) -> Process | None:
        if self._fault:
            raise CannotSend(str(self._fault))
        self._ready = [process for process in self._ready if process.is_alive]
        emptiest = min(self._ready, key=lambda process: len(process.seats), default=None)
        if emptiest and (not emptiest.seats or (self._shares and len(self._ready) >= self._limit)):
            return emptiest
        if len(self._starting) < min(self._waiting, CORES, self._limit - len(self._ready)):
            process = Process()
            self._starting[process] = asyncio.create_task(self._start(process))
        return None

    async def _start(self, process: Process) -> None:
        try:
            modules = await process.ask(self._make)
            self._module_state = self._module_state or pickled(state_of(modules))
            await process.ask(self._module_state)
            self._ready.append(process)
        except (CannotSend, HookError) as error:
            self._fault = error
            process.kill()
        finally:
            del self._starting[process]
            self._changed.set()


@contextmanager
def _hiding_the_main_script() -> Iterator[None]:
    """Hides `__main__`, or multiprocessing would run it, and so train, in each process."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
