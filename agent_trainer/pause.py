"""SIGUSR1, a scheduler's warning, asks the run to save at the next step boundary and exit.

SIGTERM leaves no time for that, and stops it as Ctrl-C does.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

EXIT_CODE = 75  # EX_TEMPFAIL: start the same command again.

requested = threading.Event()
_to_cancel: list[asyncio.Task[Any]] = []  # The run in progress, until the first SIGTERM.


class Paused(Exception):  # Not an error.
    """Leaves the run once the checkpoint is safe."""


class Terminated(KeyboardInterrupt):
    """So that no environment's `except` can take it for a fault of its own."""


def run_until_stopped(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """SIGTERM cancels it. An exception raised in whichever task runs would skip the clean-up."""

    async def stoppable() -> T:
        _to_cancel[:] = filter(None, [asyncio.current_task()])
        return await main()

    try:
        return asyncio.run(stoppable())
    except asyncio.CancelledError:
        if _to_cancel:
            raise
        raise Terminated from None
    finally:
        _to_cancel.clear()


def _terminate(*_: object) -> None:
    if not _to_cancel:
        raise Terminated
    task = _to_cancel.pop()
    task.get_loop().call_soon_threadsafe(task.cancel)


def listen() -> None:
    requested.clear()
    signal.signal(signal.SIGUSR1, lambda *_: requested.set())
    signal.signal(signal.SIGTERM, _terminate)
