"""Holds the groups of a task that runs outside the trainer. They cannot be sampled again."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from agent_trainer import console
from agent_trainer.data.arrivals import Arrivals
from agent_trainer.data.state import Job, SupplyState
from agent_trainer.data.supply import Rules
from agent_trainer.trajectory import Episode, Group

_MAX_RECEIPTS = 8192

_log = logging.getLogger(__name__)


class Inbox:
    """An outside task's counterpart of `Supply`. A subclass decides when and what to serve."""

    running = 0

    def __init__(self, name: str, prefix: str, rules: Rules, arrivals: Arrivals) -> None:
        self.name, self.prefix, self._rules, self._arrivals = name, prefix, rules, arrivals
        # Records of the latest requests, to recognise one that is sent again.
        self.receipts: dict[str, Any] = {}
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
        self.receipts = dict(state.receipts)
        self._recover(state.arrivals, done)
        self.is_open = self.was_opened = True
        return self

    @property
    def finished(self) -> int:
        return len(self._finished)

    @property
    def abandoned(self) -> bool:
        """Whether the task had clients and all have gone. A mix then does not wait for it."""
        raise NotImplementedError

    @property
    def state(self) -> SupplyState:
        return SupplyState(
            self._next_index,
            tuple(self._unfinished),
            tuple(self._finished),
            tuple(self._replaced),
            dict(self._counts),
            arrivals=self._arrivals.count,
            receipts=dict(self.receipts),
        )

    def fill(self, count: int, version: int) -> None:
        self.places, self.version = count, version

    def can_serve(self, step: int, quotas: Sequence[int]) -> bool:
        raise NotImplementedError

    def serve(self, step: int, quota: int) -> tuple[list[Group], Counter[str]]:
        self._finished.sort(key=lambda job: job.priority)
        served = sorted(self._take(quota) + self._replaced, key=lambda job: job.index)
        self.next_step, self._replaced = step + 1, []
        self._arrivals.start_new_file()
        if any(job.recovered for job in served):  # No client could complete a group meanwhile.
            self._unfinished = [
                replace(job, version=step) if job.recovered else job for job in self._unfinished
            ]
        self._finished = [job for job in self._finished if job.recovered or self._survives(job)]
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
        """Does nothing, since outside episodes continue under the new weights."""

    def stop(self) -> None:
        self.is_open = False

    def too_old(self, version: int) -> bool:
        """Whether data sampled by this weight version is too stale for the next batch."""
        return self._rules.too_old(version, self.next_step)

    def _take(self, quota: int) -> list[Job]:
        """Removes the jobs of the next batch from those that are held, and returns them."""
        raise NotImplementedError

    def _place(self, job: Job) -> None:
        """Stores a group that has just arrived, or has gained episodes."""
        self._finished.append(job)

    def _acknowledge(self, job: Job, receipts: dict[str, Any]) -> None:
        """Journals an arrival and keeps its receipts. `job` holds only the new episodes."""
        self._arrivals.add(job, receipts)
        self._remember(receipts)

    def _remember(self, receipts: dict[str, Any]) -> None:
        for name, receipt in receipts.items():
            self.receipts.pop(name, None)
            self.receipts[name] = receipt
        while len(self.receipts) > _MAX_RECEIPTS:
            del self.receipts[next(iter(self.receipts))]

    def _recover(self, seen: int, done: int) -> None:
        """Restores from the journal the episodes acknowledged after the checkpoint, as groups."""
        begun, jobs, count = {job.index: job for job in self._unfinished}, dict[int, Job](), 0
        for arrival in self._arrivals.after(seen):
            job, index = arrival.job, arrival.job.index
            assert job.group is not None
            earlier = jobs.get(index) or begun.pop(index, None)
            episodes = [_rewound(episode, done) for episode in job.group.episodes]
            group = replace(job.group, episodes=(*(earlier.episodes if earlier else ()), *episodes))
            jobs[index] = replace(job, version=done, group=group, recovered=True)
            self._next_index, count = max(self._next_index, index + 1), count + len(episodes)
            self._remember(arrival.receipts)
        self._unfinished = list(begun.values())
        for job in jobs.values():
            self._place(job)
        if jobs:
            self._counts["recovered"] += len(jobs)
            console.say(
                f"Recovered {count} acknowledged episode(s) of {self.name} from the journal"
            )

    def _drop(self, job: Job) -> None:
        self._counts.update(dropped=1, dropped_episodes=len(job.episodes))

    def _new_name(self) -> tuple[int, str]:
        self._next_index += 1
        return self._next_index - 1, f"{self.prefix}{self._next_index - 1}"

    def _survives(self, job: Job) -> bool:
        """Whether the next batch could still train on it. If not, it is counted as dropped."""
        if expired := self.too_old(job.version):
            self._counts["expired"] += 1
            self._drop(job)
        return not expired


def _rewound(episode: Episode, step: int) -> Episode:
    return replace(episode, turns=tuple(replace(turn, rewound_to=step) for turn in episode.turns))
