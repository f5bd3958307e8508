"""Runs the event loop, and the user's blocking calls between its passes.

A blocking call is made on the caller's own thread, where signals work and can interrupt it. No one
knows beforehand whether it will wait. If it does, it "holds the thread", and a second thread runs
the loop until the call returns. So the other episodes go on, and the call is neither stopped nor
made twice.
"""

import asyncio
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agent_trainer.thread_times import wants_a_core

T = TypeVar("T")

_LOOK_SECONDS = 0.01
_WAITING_SECONDS = 0.06  # A call that has used next to no processor time for this long is waiting.
_IDLE_SHARE = 0.1

_drivers: dict[asyncio.AbstractEventLoop, "Driver"] = {}


class ThreadHeld(Exception):
    """The call was not made, because an earlier one holds the thread."""


class Abandoned(BaseException):
    """Raised inside a call that holds the thread when the run is stopped."""


@dataclass
class Job:
    work: Callable[[], Any]
    patience: float  # After this many seconds, even a call that computes counts as holding.
    on_hold: Callable[[], None]  # Called on the loop if this job comes to hold the thread.
    can_leave: bool  # Whether it has somewhere else to go while another job holds the thread.
    answer: asyncio.Future[Any] = field(default_factory=asyncio.Future)


class Driver:
    def __init__(self) -> None:
        self.is_held = False  # Whether a job holds the thread, so that the other one runs the loop.
        self._jobs: deque[Job] = deque()
        self._current: Job | None = None
        self._lock, self._loop_is_free = threading.Lock(), threading.Lock()
        self._ended = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    @staticmethod
    def of_running_loop() -> "Driver | None":
        """The running loop's driver, or None if the caller runs it, as with `train_async`."""
        return _drivers.get(asyncio.get_running_loop())

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """Runs `main` to its end. Inside a running loop, as in a notebook, that loop waits."""
        with outside_any_loop(), asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            self._loop, self._thread_id = runner.get_loop(), threading.get_native_id()
            self._task = self._loop.create_task(main)
            self._task.add_done_callback(lambda _: self._loop.stop())
            _drivers[self._loop] = self
            try:
                self._run_to_the_end()
            finally:
                del _drivers[self._loop]
                self._ended.set()
            return self._task.result()

    def submit(self, job: Job) -> asyncio.Future[Any]:
        if self._watcher.ident is None:
            self._watcher.start()
        self._jobs.append(job)
        if self.is_held:
            self._turn_away()
        else:
            self._loop.stop()
        return job.answer

    def abandon_call(self) -> None:
        """Raises `Abandoned` if a call holds the thread. It is for signal handlers.

        A handler runs inside that call, so the exception ends the call.
        """
        if self.is_held and self._current:
            raise Abandoned

    def _run_to_the_end(self) -> None:
        """Runs jobs and the loop until the task ends. After Ctrl-C, the task still cleans up."""
        interrupt = None
        while not self._task.done():
            try:
                while self._jobs:
                    self._do(self._jobs.popleft())
                if not self._task.done():
                    self._loop.run_forever()
            except KeyboardInterrupt as error:
                interrupt = error
                self._task.cancel()
        if interrupt:
            if not self._task.cancelled():
                self._task.exception()  # So that asyncio does not log it as well.
            raise interrupt

    def _do(self, job: Job) -> None:
        if job.answer.done():  # Its episode was cancelled.
            return
        try:
            with self._watched(job):
                result = job.work()
        except Abandoned:
            job.answer.cancel()
        except Exception as error:
            if not job.answer.done():
                job.answer.set_exception(error)
        else:
            if not job.answer.done():
                job.answer.set_result(result)

    @contextmanager
    def _watched(self, job: Job) -> Iterator[None]:
        self._started, self._idle_since = time.monotonic(), (time.monotonic(), time.process_time())
        self._current = job
        try:
            yield
        finally:
            with self._lock:
                self._current = None
            if self.is_held:
                self._loop.call_soon_threadsafe(self._loop.stop)
                with self._loop_is_free:
                    self.is_held = False

    def _watch(self) -> None:
        while not self._ended.wait(_LOOK_SECONDS):
            with self._lock:
                if not ((job := self._current) and self._holds_the_thread(job)):
                    continue
                self._loop_is_free.acquire()
                self.is_held = True
            try:
                self._loop.call_soon(job.on_hold)
                self._loop.call_soon(self._turn_away)
                while self._current is job:
                    self._loop.run_forever()
            finally:
                self._loop_is_free.release()

    def _holds_the_thread(self, job: Job) -> bool:
        """Whether the job has outlasted its patience, or has used next to no CPU for a while.

        Idleness counts from the last busy moment: a call may compute before it waits, and torch's
        threads spin for a while after work. On a busy machine, waiting for a core is not idleness.
        """
        now, used = time.monotonic(), time.process_time()
        if used - self._idle_since[1] > _IDLE_SHARE * _WAITING_SECONDS:
            self._idle_since = now, used
        if now - self._started > job.patience:
            return True
        return now - self._idle_since[0] > _WAITING_SECONDS and not wants_a_core(self._thread_id)

    def _turn_away(self) -> None:
        for job in [job for job in self._jobs if job.can_leave]:
            self._jobs.remove(job)
            if not job.answer.done():
                job.answer.set_exception(ThreadHeld())


@contextmanager
def outside_any_loop() -> Iterator[None]:
    """Hides this thread's running loop within the block, so that asyncio lets another one run."""
    loop = asyncio._get_running_loop()
    # From Python 3.14, the current task belongs to the thread and no longer to the loop.
    task = asyncio.current_task() if loop and sys.version_info >= (3, 14) else None
    if loop and task:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if loop and task:
            asyncio._enter_task(loop, task)
