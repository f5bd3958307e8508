"""SIGUSR1, a scheduler's warning, asks the run to save at the next step boundary and exit."""

import signal
import threading

EXIT_CODE = 75  # EX_TEMPFAIL: start the same command again.

requested = threading.Event()


class Paused(Exception):  # Not an error.
    """Leaves the run once the checkpoint is safe."""


def listen() -> None:
    requested.clear()
    signal.signal(signal.SIGUSR1, lambda *_: requested.set())
