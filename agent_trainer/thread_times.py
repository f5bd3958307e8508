"""How long Linux has run a thread, and how long it has kept it waiting for a core."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

THREADS = Path("/proc/self/task")


class Seconds(NamedTuple):
    running: float
    waiting: float  # Ready to run, but without a core.


def thread_times(files: Iterable[Path]) -> dict[Path, Seconds]:
    """Reads threads' `schedstat` files. An ended thread has none, and nor do other systems."""
    times = {}
    for file in files:
        with suppress(FileNotFoundError, ProcessLookupError):
            running, waiting, _ = file.read_bytes().split()
            times[file] = Seconds(int(running) / 1e9, int(waiting) / 1e9)
    return times


def wanted_time() -> float:
    """The process's processor time, plus how long the calling thread has waited for a core."""
    times = thread_times([THREADS / str(threading.get_native_id()) / "schedstat"])
    return time.process_time() + sum(seconds.waiting for seconds in times.values())


def wants_a_core(thread_id: int) -> bool:
    """Whether a thread of this process is running or ready to run. False on other systems."""
    with suppress(FileNotFoundError):
        return b"\nState:\tR" in (THREADS / str(thread_id) / "status").read_bytes()
    return False
