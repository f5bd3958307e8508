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
from contextlib import suppress
from pathlib import Path

import torch

_LOOK_SECONDS = 0.25
_CONTENDED_SHARE = 0.2  # Of that time, which threads spent waiting for a core.
_CALM_LOOKS = 12  # In a row, before spinning is tried again.
_OWN_CHOICES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")


class SpinGuard:
    """Watches in a thread of its own, from `start` to `stop`."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._watcher: threading.Thread | None = None

    def start(self) -> None:
        """It does nothing where the user has said how threads wait, or where they cannot spin."""
        is_ours = sys.platform == "linux" and not any(name in os.environ for name in _OWN_CHOICES)
        if is_ours and torch.get_num_threads() > 1 and self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="spin guard", daemon=True)
            self._watcher.start()

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.is_set():
            if self._is_contended():
                holder = threading.Thread(target=self._hold_spares, name="spare team", daemon=True)
                holder.start()
                holder.join()

    def _hold_spares(self) -> None:
        """Until the cores have been free for a while. A team ends with the thread that made it."""
        runtime, do_nothing = ctypes.CDLL(torch._C.__file__), ctypes.CDLL(None).getpid
        runtime.GOMP_parallel(do_nothing, None, (os.cpu_count() or 1) + 1, 0)
        calm_looks = 0
        while calm_looks < _CALM_LOOKS and not self._stopped.is_set():
            calm_looks = 0 if self._is_contended() else calm_looks + 1

    def _is_contended(self) -> bool:
        """Takes one look. A kernel that does not say how long threads wait counts as busy."""
        started, before = time.monotonic(), _seconds_waited()
        if self._stopped.wait(_LOOK_SECONDS):
            return False
        after = _seconds_waited()
        waited = sum(after[thread] - before[thread] for thread in after.keys() & before.keys())
        return not after or waited > _CONTENDED_SHARE * (time.monotonic() - started)


def _seconds_waited() -> dict[Path, float]:
    """How long each thread of this process has been ready to run without a core."""
    waited = {}
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            waited[file] = int(file.read_bytes().split()[1]) / 1e9
    return waited
