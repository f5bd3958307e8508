"""A time limit on a blocking call, by a timer signal."""

import _signal  # type: ignore[import-not-found]
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Alarm(BaseException):
    """Raised when time is up. It is no Exception, so the user's `except Exception` misses it."""


def on_main_thread() -> bool:
    """Whether this is the main thread, which is the only one that gets signals."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def alarm(seconds: float) -> Iterator[None]:
    """Raises `Alarm` inside the block once the time is up. Other threads have no limit."""
    if not on_main_thread():
        yield
        return

    # `signal.signal` also tries to make an enum of each handler, which is slow for this use.
    previous = _signal.signal(signal.SIGALRM, _ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        _signal.signal(signal.SIGALRM, previous)


def _ring(*_: object) -> None:
    raise Alarm
