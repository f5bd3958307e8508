"""The loop's one supply of groups."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from agent_trainer.algo.filters import has_spread
from agent_trainer.errors import UserError
from agent_trainer.rollout.episode import together
from agent_trainer.trajectory import Episode, Group

_MAX_FAILING_BATCHES = 3


class Source(Protocol):
    async def group(self, index: int) -> Group: ...


@dataclass(frozen=True)
class BufferState:
    next_group: int = 0
    failing_batches: int = 0


class Buffer:
    """Decides when work starts and when a batch is ready.

    The rule is the synchronous one: a batch starts when it is asked for, and is ready when all
    its groups have ended. So no data is ever stale.

    With `resample_rounds`, a group whose returns are all equal stays in the batch, for the filter
    to drop, and another is played in its place.
    """

    def __init__(
        self, source: Source, groups_per_batch: int, state: BufferState, resample_rounds: int = 0
    ) -> None:
        self._source, self._size, self.state = source, groups_per_batch, state
        self._resample_rounds = resample_rounds

    async def take(self) -> list[Group]:
        first = self.state.next_group
        groups = await self._play(first, self._size)
        for _ in range(self._resample_rounds):
            lacking = self._size - sum(map(has_spread, groups))
            groups += await self._play(first + len(groups), lacking)
        episodes = [episode for group in groups for episode in group.episodes]
        failed = sum(episode.failed for episode in episodes)
        streak = self.state.failing_batches + 1 if 2 * failed >= len(episodes) else 0
        if failed == len(episodes) or streak >= _MAX_FAILING_BATCHES:
            raise UserError(
                f"stopping, because episodes keep failing. {describe_failures(episodes)}"
            )
        self.state = BufferState(first + len(groups), streak)
        return groups

    async def _play(self, first: int, count: int) -> list[Group]:
        return await together(map(self._source.group, range(first, first + count)))


def describe_failures(episodes: Sequence[Episode]) -> str | None:
    errors = Counter(episode.error for episode in episodes if episode.failed)
    if not errors:
        return None
    error, count = errors.most_common(1)[0]
    return f"{errors.total()} of {len(episodes)} episodes failed, {count} of them with: {error}"
