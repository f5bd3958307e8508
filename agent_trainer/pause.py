"""SIGUSR1, a scheduler's warning, asks the run to save at the next step boundary and exit.

SIGTERM leaves no time for that, and stops it as Ctrl-C does.
"""

import signal
import threading

EXIT_CODE = 75  # EX_TEMPFAIL: start the same command again.

requested = threading.Event()


class Paused(Exception):  # Not an error.
    """Leaves the run once the checkpoint is safe."""


class Terminated(KeyboardInterrupt):
    """So that no environment's `except` can take it for a fault of its own."""


def _terminate(*_: object) -> None:
    raise Terminated


def listen() -> None:
    requested.clear()
    signal.signal(signal.SIGUSR1, lambda *_: requested.set())
    signal.signal(signal.SIGTERM, _terminate)
