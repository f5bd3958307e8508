"""How signals stop a run.

SIGUSR1, a scheduler's warning, asks the run to save at the next step boundary and exit. Ctrl-C
stops it at once, unless a step is nearly done: then that step is saved first. SIGTERM leaves no
time to save.
"""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from agent_trainer.hosting.alarm import on_main_thread
from agent_trainer.hosting.driver import Driver

T = TypeVar("T")

EXIT_CODE = 75  # EX_TEMPFAIL: start the same command again.
TERMINATED_EXIT_CODE = 128 + signal.SIGTERM

requested = threading.Event()


class Paused(Exception):  # Not an error.
    """Ends the run after a pause was requested and its state was saved."""


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM. As a KeyboardInterrupt, it escapes an environment's `except Exception`."""


@dataclass
class _Stoppable:
    """The run on the main thread."""

    driver: Driver
    task: asyncio.Task[Any] | None = None
    stop: type[KeyboardInterrupt] | None = None  # What stopped it, once something has.
    is_finishing_a_step: bool = False


_current: _Stoppable | None = None
_cancelled_by_caller: ContextVar[asyncio.Event | None] = ContextVar("cancelled", default=None)


def run_until_stopped(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs `main` on a new event loop, and cancels it on Ctrl-C or SIGTERM.

    Raising from the signal handler would hit whichever task is running, and skip the clean-up.
    """
    global _current
    if not on_main_thread():
        return Driver().run(main())
    run = _current = _Stoppable(Driver())

    async def stoppable() -> T:
        run.task = asyncio.current_task()
        return await main()

    handles_interrupts = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        with _handling({signal.SIGINT: _interrupt} if handles_interrupts else {}):
            result = run.driver.run(stoppable())
    except (asyncio.CancelledError, Paused):
        if run.stop is None:
            raise
    finally:
        _current = None
    if run.stop is None:
        return result
    requested.clear()
    raise run.stop


async def run_until_cancelled(main: Coroutine[Any, Any, T]) -> T:
    """Runs `main` on the caller's event loop. The run treats a cancellation as it does Ctrl-C."""
    context, cancelled = copy_context(), asyncio.Event()
    context.run(_cancelled_by_caller.set, cancelled)
    task = asyncio.create_task(main, context=context)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        cancelled.set()
        task.cancel()
        await task
        raise


@contextmanager
def finishing_a_step() -> Iterator[None]:
    """Marks a block in which a first Ctrl-C only asks for a pause, so the step's work is kept."""
    run = _current if _is_this_run(_current) else None
    if run:
        run.is_finishing_a_step = True
    try:
        yield
    finally:
        if run:
            run.is_finishing_a_step = False


def was_interrupted() -> bool:
    """Whether this run was cancelled by Ctrl-C or by the caller of an async API function."""
    if cancelled := _cancelled_by_caller.get():
        return cancelled.is_set()
    return _current is not None and _is_this_run(_current) and _current.stop is KeyboardInterrupt


def listen() -> None:
    """Handles SIGUSR1 and SIGTERM until the process ends. The command line uses this."""
    requested.clear()
    for number, handler in _SCHEDULER_HANDLERS.items():
        signal.signal(number, handler)


@contextmanager
def listening() -> Iterator[None]:
    """Handles SIGUSR1 and SIGTERM during a call from Python, then restores the old handlers.

    If the call finishes in spite of a warning, the script's next call heeds that warning.
    """
    with _handling(_SCHEDULER_HANDLERS if on_main_thread() else {}):
        try:
            yield
        except BaseException:
            if on_main_thread():
                requested.clear()
            raise


@contextmanager
def _handling(handlers: dict[signal.Signals, Any]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _is_this_run(run: _Stoppable | None) -> bool:
    return run is not None and run.driver is Driver.of_running_loop()


def _interrupt(*_: object) -> None:
    if _current and _current.is_finishing_a_step and not _current.stop:
        _current.stop = KeyboardInterrupt
        requested.set()
        print("Stopping once this step is saved. Interrupt again to stop now.", file=sys.stderr)
    else:
        _cancel(KeyboardInterrupt)


def _cancel(stop: type[KeyboardInterrupt]) -> None:
    """Cancels the run. A second signal raises at once, without waiting for an `await`."""
    run = _current
    if run is None or run.task is None or run.stop:
        raise stop
    run.stop = stop
    run.task.get_loop().call_soon_threadsafe(run.task.cancel)
    run.driver.abandon_call()


_SCHEDULER_HANDLERS: dict[signal.Signals, Any] = {
    signal.SIGUSR1: lambda *_: requested.set(),
    signal.SIGTERM: lambda *_: _cancel(Terminated),
}
