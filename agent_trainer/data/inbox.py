"""The groups of a task that runs outside the trainer. None can be asked for again."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence

from agent_trainer.data.state import Job, SupplyState
from agent_trainer.data.supply import Rules
from agent_trainer.trajectory import Group

_log = logging.getLogger(__name__)


class Inbox:
    """To the buffer, it is a `Supply`. A subclass says when a batch is ready, and what is in it."""

    running = 0

    def __init__(self, name: str, prefix: str, rules: Rules) -> None:
        self.name, self.prefix, self._rules = name, prefix, rules
        self.version = self.places = 0
        self.is_open = self.was_opened = False
        self._finished: list[Job] = []
        self._unfinished: list[Job] = []  # Groups that still lack episodes.
        self._replaced: list[Job] = []
        self._counts: Counter[str] = Counter()
        self._next_index, self.next_step = 0, 1
        self.on_change: Callable[[], None] = lambda: None

    def open(self, state: SupplyState, done: int, on_change: Callable[[], None]) -> "Inbox":
        self._finished, self._unfinished, self._replaced = (
            [job for job in jobs if job.group]
            for jobs in (state.finished, state.unfinished, state.replaced)
        )
        self._next_index, self._counts = state.next_index, Counter(state.counts)
        self.version, self.next_step, self.on_change = done, done + 1, on_change
        self.is_open = self.was_opened = True
        return self

    @property
    def finished(self) -> int:
        return len(self._finished)

    @property
    def abandoned(self) -> bool:
        """Whether it has had callers, and all have gone. Then a mix does not wait for it."""
        raise NotImplementedError

    @property
    def state(self) -> SupplyState:
        return SupplyState(
            self._next_index,
            tuple(self._unfinished),
            tuple(self._finished),
            tuple(self._replaced),
            dict(self._counts),
        )

    def fill(self, count: int, version: int) -> None:
        self.places, self.version = count, version

    def can_serve(self, step: int, quotas: Sequence[int]) -> bool:
        raise NotImplementedError

    def serve(self, step: int, quota: int) -> tuple[list[Group], Counter[str]]:
        self._finished.sort(key=lambda job: (job.version, job.index))
        served = sorted(self._take(quota) + self._replaced, key=lambda job: job.index)
        self.next_step, self._replaced = step + 1, []
        self._finished = list(filter(self._survives, self._finished))
        self._unfinished = list(filter(self._survives, self._unfinished))
        self.places = 0 if self.too_old(self.version) else max(0, self.places - quota)
        counts, self._counts = self._counts, Counter()
        counts["held"] = len(self._finished) + len(self._unfinished)
        if counts["expired"] > len(served) > 0:
            _log.warning(
                "step %d: %d groups of %s came too late or were too many, and are dropped. "
                "A higher rollout.max_staleness would keep them",
                *(step, counts["expired"], self.name),
            )
        return [group for job in served for group in job.groups], counts

    def interrupt(self) -> None:
        """What runs outside goes on under the new weights."""

    def stop(self) -> None:
        self.is_open = False

    def too_old(self, version: int) -> bool:
        """For the next batch."""
        return self._rules.too_old(version, self.next_step)

    def _take(self, quota: int) -> list[Job]:
        """Removes them from those that it holds."""
        raise NotImplementedError

    def _new_name(self) -> tuple[int, str]:
        self._next_index += 1
        return self._next_index - 1, f"{self.prefix}{self._next_index - 1}"

    def _survives(self, job: Job) -> bool:
        """Counts it if not."""
        if expired := self.too_old(job.version):
            self._counts.update(("expired", "dropped"))
        return not expired
