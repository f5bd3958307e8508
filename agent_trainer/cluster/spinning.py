"""Keeps torch's idle threads from spinning while other work wants their cores.

Between two operations, an OpenMP thread spins for milliseconds before it sleeps. On a quiet machine
that saves about a sixth of the time. Beside a busy process it makes a step ten times as slow.

GNU's runtime reads its settings only once. But by a documented rule it hardly spins while it has
more threads than there are cores, so a team of spare, sleeping threads switches spinning off. The
threads that compute stay the same, and so does every result.
"""

import ctypes
import os
import sys
import threading
import time
from pathlib import Path

import torch

from agent_trainer.thread_times import THREADS, thread_times

# A look is one measurement of how long the threads wait for a core.
_LOOK_SECONDS = 0.25
_SURVEY_SECONDS = 5.0  # Between two searches for the threads that compute.
_CONTENDED_SHARE = 0.2  # Threads are contended if they wait for a core for this share of a look.
_LOOKS_PER_ROUND = 12
_OWN_CHOICES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


class SpinGuard:
    """Turns spinning off while cores are contended. It runs in a thread from `start` to `stop`."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._watcher: threading.Thread | None = None
        self._threads, self._next_survey = 1, 0.0
        self._busiest: list[Path] = []

    def start(self) -> None:
        """Starts watching, unless the user has set how threads wait, or they cannot spin."""
        is_ours = sys.platform == "linux" and not any(name in os.environ for name in _OWN_CHOICES)
        self._threads = torch.get_num_threads()
        if is_ours and self._threads > 1 and self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="spin guard", daemon=True)
            self._watcher.start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.is_set():
            if self._is_contended() and self._is_contended():  # One busy look could be chance.
                holder = threading.Thread(target=self._hold_spares, name="spare team", daemon=True)
                holder.start()
                holder.join()

    def _hold_spares(self) -> None:
        """Holds a team of spare threads until the cores are mostly free for a round of looks.

        The team ends with the thread that made it, which is this one.
        """
        runtime, do_nothing = ctypes.CDLL(torch._C.__file__), ctypes.CDLL(None).getpid
        runtime.GOMP_parallel(do_nothing, None, (os.cpu_count() or 1) + 1, 0)
        contended = _LOOKS_PER_ROUND
        while 2 * contended >= _LOOKS_PER_ROUND:
            contended = sum(self._is_contended() for _ in range(_LOOKS_PER_ROUND))

    def _is_contended(self) -> bool:
        """Measures for a moment whether threads wait for a core. True if the kernel cannot say."""
        if time.monotonic() > self._next_survey:  # Reading all of Ray's threads each time is slow.
            times = thread_times(THREADS.glob("*/schedstat"))
            self._busiest = sorted(times, key=times.__getitem__)[-self._threads - 1 :]
            self._next_survey = time.monotonic() + _SURVEY_SECONDS
        started, before = time.monotonic(), thread_times(self._busiest)
        if self._stopped.wait(_LOOK_SECONDS):
            return False
        after = thread_times(before)
        waited = sum(after[file].waiting - before[file].waiting for file in after)
        return not after or waited > _CONTENDED_SHARE * (time.monotonic() - started)
