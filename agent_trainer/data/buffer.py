"""The loop's one supply of groups. It decides when work starts, and when a batch is ready."""

import asyncio
import logging
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass

from agent_trainer import pause
from agent_trainer.concurrency import supervised
from agent_trainer.data.inbox import Inbox
from agent_trainer.data.quotas import Quotas, apportion
from agent_trainer.data.state import BufferState, SupplyState
from agent_trainer.data.supply import GroupMaker, Rules, Supply
from agent_trainer.errors import UserError
from agent_trainer.trajectory import Episode, Group, episodes_of

_MAX_FAILING_BATCHES = 3

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Feed:
    source: GroupMaker | Inbox
    weight: Callable[[int], float] = lambda step: 1.0
    oversampling: float | None = None


@dataclass(frozen=True)
class Batch:
    groups: list[Group]  # Includes those that dynamic sampling replaced, for the filter to drop.
    counts: dict[str, Counter[str]]  # By task: groups aborted, expired, dropped and still held.


@asynccontextmanager
async def open_buffer(
    feeds: Mapping[str, Feed], rules: Rules, state: BufferState, done: int
) -> AsyncIterator["Buffer"]:
    """Opens a buffer for the steps after `done`. An error in a source ends the block at once."""
    async with supervised() as producers:
        buffer = Buffer(feeds, rules, state, done, producers)
        try:
            yield buffer
        finally:
            buffer.close()


class Buffer:
    """Starts rollouts, holds the finished groups, and serves one batch for each step.

    A group starts only if some step has room for it within `max_staleness` of the current weights.
    At staleness 0 that is the next step alone, so training is synchronous.
    """

    def __init__(
        self,
        feeds: Mapping[str, Feed],
        rules: Rules,
        state: BufferState,
        done: int,
        producers: asyncio.TaskGroup,
    ) -> None:
        self._feeds, self._rules = feeds, rules
        self._step, self._version = done + 1, done
        weights = {task: feed.weight for task, feed in feeds.items()}
        self._quotas = Quotas(rules.groups_per_step, weights, state.credit)
        self._supplies: dict[str, Supply | Inbox] = {}
        for task, feed in feeds.items():
            own = state.supplies.get(task, SupplyState())
            self._supplies[task] = (
                feed.source.open(own, done, self._ended)
                if isinstance(feed.source, Inbox)
                else Supply(feed.source, rules, own, producers, self._ended)
            )
        self._wanted = dict.fromkeys(feeds, 0)  # Groups to hold, running or finished.
        self._failing_batches: Counter[str] = Counter()  # In a row, by task.
        self._unwatched: dict[str, list[Group]] = defaultdict(list)
        self._lockstep = rules.lockstep
        self._changed = asyncio.Event()

    @property
    def state(self) -> BufferState:
        supplies = {task: supply.state for task, supply in self._supplies.items()}
        return BufferState(supplies, dict(self._quotas.credit))

    async def take(self) -> Batch:
        """Waits for the next step's batch. With outside tasks, a pause request raises `Paused`."""
        plan = self._plan()
        self._admit(plan)
        await self._wait(plan)
        served = {task: s.serve(self._step, plan[0][task]) for task, s in self._supplies.items()}
        self._wanted = {task: supply.places for task, supply in self._supplies.items()}
        self._quotas = self._quotas.after(self._step, plan[0])
        self._step += 1
        self._watch_failures({task: groups for task, (groups, _) in served.items()})
        groups = [group for own, _ in served.values() for group in own]
        return Batch(groups, {task: counts for task, (_, counts) in served.items()})

    @contextmanager
    def changing_weights(self, version: int) -> Iterator[None]:
        """Wraps the publication of new weights: interrupts running groups, then starts more."""
        for supply in self._supplies.values():
            supply.interrupt()
        yield
        self.go_on(version)

    def go_on(self, version: int) -> None:
        """Notes that step `version` is done, so that work for later steps may start."""
        self._version = version
        if self._rules.max_staleness:  # At staleness 0, new work waits until this step is recorded.
            self._admit(self._plan())
        else:
            self._fill()

    def snapshot(self, final: bool) -> BufferState:
        """The state to save. If `final`, later outside data is refused, as it would be lost."""
        for supply in self._supplies.values():
            if final and isinstance(supply, Inbox):
                supply.stop()
        return self.state

    def close(self) -> None:
        self._wanted = dict.fromkeys(self._feeds, 0)
        for supply in self._supplies.values():
            supply.stop()

    def _plan(self) -> list[dict[str, int]]:
        last = min(self._rules.deadline(self._version), self._rules.last_step)
        return self._quotas.plan(range(self._step, last + 1))

    def _admit(self, plan: list[dict[str, int]]) -> None:
        most = self._rules.max_staleness + 1  # Batches that can be trained in time.
        for task, feed in self._feeds.items():
            batches = feed.oversampling or most
            count = sum(own[task] * min(1, max(0, batches - n)) for n, own in enumerate(plan))
            surplus = max(0, batches - most) * plan[0][task] if plan else 0
            self._wanted[task] = math.ceil(round(count + surplus, 9))
        self._fill()

    def _fill(self) -> None:
        for task, supply in self._supplies.items():
            supply.fill(self._wanted[task], self._version)

    def _ended(self) -> None:
        if not (self._lockstep and any(supply.running for supply in self._supplies.values())):
            self._fill()  # Replaces groups that had no reward variance.
        self._changed.set()

    async def _wait(self, plan: list[dict[str, int]]) -> None:
        """Waits until every task can serve its quota, moving late tasks' quotas to the others."""
        step, late, fair = self._step, set[str](), [dict(plan[0]), *plan[1:]]

        def behind(quotas: list[dict[str, int]]) -> set[str]:
            return {
                task
                for task, supply in self._supplies.items()
                if not supply.can_serve(step, [own[task] for own in quotas])
            }

        def lacking() -> set[str]:
            return behind(plan) - late if behind(fair) else set()

        def gone() -> set[str]:
            return {task for task in lacking() if self._supplies[task].abandoned}

        def helpers(short: set[str]) -> dict[str, float]:
            excluded = late | short | {t for t, s in self._supplies.items() if s.abandoned}
            return {t: share for t, share in self._quotas.active(step).items() if t not in excluded}

        while lacking():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._rules.timeout_seconds):
                    await self._until(lambda: not lacking() or bool(gone() and helpers(gone())))
            if not ((short := gone()) and helpers(short)) and lacking():
                self._lockstep = False
                self._fill()
                await self._until(lambda: not lacking() or bool(helpers(lacking())))
                short = lacking()
            late |= short
            self._stand_in(plan[0], short, helpers(short))
            self._admit(plan)
        if not behind(fair):  # Late tasks may have caught up before their stand-ins finished.
            plan[0] = fair[0]

    def _stand_in(self, quotas: dict[str, int], late: set[str], shares: dict[str, float]) -> None:
        for task in sorted(late):
            missing = max(0, quotas[task] - self._supplies[task].finished)
            due = {other: missing * share / sum(shares.values()) for other, share in shares.items()}
            for other, count in apportion(missing, due).items():
                quotas[other] += count
            quotas[task] -= missing
            seconds = self._rules.timeout_seconds
            cause = f"waited over {seconds:g} s for {task} (rollout.task_timeout_seconds)"
            _log.warning(
                "step %d %s, and takes %d of its groups from %s",
                self._step,
                f"has no client left for {task}" if self._supplies[task].abandoned else cause,
                *(missing, " and ".join(shares)),
            )

    async def _until(self, condition: Callable[[], bool]) -> None:
        outside = any(isinstance(supply, Inbox) for supply in self._supplies.values())
        while not condition():
            if outside and pause.requested.is_set():  # The batch may be hours away.
                raise pause.Paused
            self._changed.clear()
            await self._changed.wait()

    def _watch_failures(self, served: Mapping[str, list[Group]]) -> None:
        """Stops the run if a whole batch failed, or if a task keeps failing half its episodes.

        In a collection it judges only a full batch's worth of groups, since a shard's batch may
        hold a single problem.
        """
        for task, groups in served.items():
            self._unwatched[task] += [group for group in groups if group.episodes or group.notes]
        groups = [group for own in self._unwatched.values() for group in own]
        if self._rules.frozen and len(groups) < self._rules.groups_per_step:
            return
        by_task = {task: episodes_of(own) for task, own in self._unwatched.items()}
        all_failed = all(group.episodes and not group.completed for group in groups)
        self._unwatched.clear()
        for task, episodes in by_task.items():
            if not episodes:
                continue
            bad = 2 * sum(episode.failed for episode in episodes) >= len(episodes)
            self._failing_batches[task] = self._failing_batches[task] + 1 if bad else 0
            if all_failed or self._failing_batches[task] >= _MAX_FAILING_BATCHES:
                raise UserError(
                    f"stopping, because episodes of {task} keep failing. "
                    f"{describe_failures(episodes)}"
                )


def describe_failures(episodes: Sequence[Episode]) -> str | None:
    errors = Counter(episode.error for episode in episodes if episode.failed)
    if not errors:
        return None
    error, count = errors.most_common(1)[0]
    return f"{errors.total()} of {len(episodes)} episodes failed, {count} of them with: {error}"
