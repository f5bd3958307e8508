"""One task's groups, from their start until they are served or dropped."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from agent_trainer.algo.filters import has_reward_variance
from agent_trainer.config.schema import Config
from agent_trainer.data.source import Source
from agent_trainer.data.state import Job, SupplyState
from agent_trainer.trajectory import Group


class GroupMaker(Protocol):
    """The one method of a `Source` that the buffer needs. The warm start's data has no other."""

    async def group(self, index: int) -> Group: ...


@dataclass(frozen=True)
class Rules:
    groups_per_step: int
    last_step: int
    max_staleness: int = 0
    max_regenerations: int = 0
    resample_rounds: int = 0
    carry_episodes: bool = True
    timeout_seconds: float | None = None
    lockstep: bool = False  # Work starts only when none is running, so timing changes nothing.
    frozen: bool = False  # The weights never change, so nothing is ever stale.

    @classmethod
    def of(cls, config: Config) -> "Rules":
        rollout = config.rollout
        return cls(
            rollout.groups_per_step,
            config.run.steps,
            rollout.max_staleness,
            rollout.max_regenerations,
            config.filter.resample_rounds,
            rollout.carry_episodes,
            config.task_timeout,
            config.lockstep,
            not config.trains,
        )

    def deadline(self, version: int) -> int:
        """The last step that may train on what these weights sample."""
        return version + self.max_staleness + 1

    def too_old(self, version: int, step: int) -> bool:
        return not self.frozen and self.deadline(version) < step


class Supply:
    abandoned = False  # Only an `Inbox` can lose its clients.

    def __init__(
        self,
        source: GroupMaker,
        rules: Rules,
        state: SupplyState,
        producers: asyncio.TaskGroup,
        on_finish: Callable[[], None],
    ) -> None:
        self._source, self._rules = source, rules
        self._producers, self._on_finish = producers, on_finish
        self._next_index = state.next_index
        # What made episodes fail may have been fixed since the state was saved.
        self._queued = [
            *state.unfinished,
            *(replace(j, group=None) for j in state.finished if j.failed),
        ]
        self._running: dict[asyncio.Task[None], Job] = {}
        self._finished = [job for job in state.finished if not job.failed]
        self._replaced = list(state.replaced)
        self._counts = Counter(state.counts)
        self._keeper = source if isinstance(source, Source) else None
        if self._keeper:
            self._keeper._restore(state)

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def finished(self) -> int:
        return len(self._finished)

    @property
    def places(self) -> int:
        """How many groups it may hold until the buffer sets a new number."""
        return self.running + self.finished

    @property
    def state(self) -> SupplyState:
        return SupplyState(
            self._next_index,
            (*self._running.values(), *self._queued),
            tuple(self._finished),
            tuple(self._replaced),
            dict(self._counts),
            tuple(self._keeper._current_bank().values()) if self._keeper else (),
            self._keeper.state_dict() if self._keeper else {},
        )

    def fill(self, count: int, version: int) -> None:
        """Starts groups until it holds `count`. Queued problems come before new ones."""
        self._queued.sort(key=lambda job: job.index)
        for _ in range(count - self.running - self.finished):
            job = self._queued.pop(0) if self._queued else self._new_job()
            task = self._producers.create_task(self._play(job.index))
            self._running[task] = replace(job, version=version)

    def can_serve(self, step: int, quotas: Sequence[int]) -> bool:
        """Whether this step's quota can be served now. `quotas` lists it, then the later ones.

        Serving only what ends first would let long episodes expire. So an older group that still
        runs is waited for, unless the later batches have room for it.
        """
        if self.finished < quotas[0]:
            return False
        versions = sorted(job.version for job in self._finished)
        served, left = versions[: quotas[0]], versions[quotas[0] :]
        left += [job.version for job in self._running.values()]
        return all(
            sum(other <= version for other in left)
            <= sum(quotas[1 : self._rules.deadline(version) - step + 1])
            for version in set(left)
            if served and version < served[-1]
        )

    def serve(self, step: int, quota: int) -> tuple[list[Group], Counter[str]]:
        """Serves the stalest groups and the replaced ones, with counts since the last batch."""
        self._finished.sort(key=lambda job: (job.version, job.index))
        served = sorted(self._finished[:quota] + self._replaced, key=lambda job: job.index)
        self._finished, self._replaced = self._finished[quota:], []
        self._expire(step)
        counts, self._counts = self._counts, Counter()
        counts["held"] = self.running + self.finished
        return [group for job in served for group in job.groups], counts

    def interrupt(self) -> None:
        """Counts running groups as aborted. They restart unless `carry_episodes` is set."""
        self._counts["aborted"] += self.running
        if not self._rules.carry_episodes:
            self._queued += self.stop()

    def stop(self, wanted: Callable[[Job], bool] = lambda _: True) -> list[Job]:
        tasks = [task for task, job in self._running.items() if wanted(job)]
        for task in tasks:
            task.cancel()
        return [self._running.pop(task) for task in tasks]

    def _new_job(self, replacements: int = 0) -> Job:
        self._next_index += 1
        return Job(self._next_index - 1, replacements=replacements)

    async def _play(self, index: int) -> None:
        group, task = await self._source.group(index), asyncio.current_task()
        if task not in self._running:  # It was stopped just as it ended.
            return
        job = replace(self._running.pop(task), group=group)
        flat = bool(group.episodes) and not has_reward_variance(group)
        if flat and job.replacements < self._rules.resample_rounds:
            self._replaced.append(job)
            self._queued.append(self._new_job(job.replacements + 1))
        else:
            self._finished.append(job)
        self._on_finish()

    def _expire(self, step: int) -> None:
        def too_old(job: Job) -> bool:
            return self._rules.too_old(job.version, step + 1)

        expired = [*filter(too_old, self._finished), *self.stop(too_old)]
        self._finished = [job for job in self._finished if not too_old(job)]
        again = [job for job in expired if job.regenerations < self._rules.max_regenerations]
        self._queued += [replace(j, regenerations=j.regenerations + 1, group=None) for j in again]
        self._counts.update(expired=len(expired), dropped=len(expired) - len(again))
