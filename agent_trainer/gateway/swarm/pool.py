"""Groups a swarm task's ended episodes by problem, and decides when they make a batch."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_trainer.algo.filters import has_reward_variance
from agent_trainer.config.schema import GatewayConfig
from agent_trainer.data.arrivals import Arrivals
from agent_trainer.data.inbox import Inbox
from agent_trainer.data.state import Job
from agent_trainer.data.supply import Rules
from agent_trainer.trajectory import Episode, Group

_SYNC_SHOWN_SECONDS = 6  # AgentJet asks for the status every 5.

_log = logging.getLogger(__name__)


@dataclass
class Client:
    seen: float
    active: bool = True  # Whether it has a vote on updating the weights.
    agreed: bool = False
    awaits_sync: bool = False  # It has agreed, and goes on only once it has seen the update begin.


class SwarmPool(Inbox):
    def __init__(
        self,
        name: str,
        prefix: str,
        rules: Rules,
        arrivals: Arrivals,
        config: GatewayConfig,
        repeats: int,
    ) -> None:
        super().__init__(name, prefix, rules, arrivals)
        self._config, self.repeats = config, repeats
        self.clients: dict[str, Client] = {}
        self.claimed: dict[str, int] = {}  # The version that each open training episode began at.
        self.quota, self.had_clients = 0, False
        self.closing = False  # The batch is complete, apart from episodes that are still open.
        self.shows_sync_until = 0.0
        self._takes_parts = config.by_agreement or config.collection == "finish_enough_episodes"
        # Clients that agree choose the size of a batch, unless other tasks share it.
        self.unbounded = config.by_agreement and not prefix

    @property
    def groups(self) -> list[Group]:
        return [j.group for j in self._finished + self._unfinished + self._replaced if j.group]

    @property
    def abandoned(self) -> bool:
        return self.had_clients and not self.clients

    @property
    def is_empty(self) -> bool:
        return not (self.claimed or self._finished or self._unfinished)

    @property
    def drops_parts(self) -> bool:
        """Whether a group that is still incomplete at the next batch will be dropped."""
        return not self._takes_parts and self._rules.too_old(self.version, self.next_step + 1)

    @property
    def shows_sync(self) -> bool:
        """Whether to report WEIGHT_SYNCING for a client that waits to see an update begin.

        The update may be over before that client polls, or may not pause the claims at all.
        """
        awaited = any(client.awaits_sync for client in self.clients.values())
        return awaited and time.monotonic() < self.shows_sync_until

    def no_room(self) -> str | None:
        """Why a training episode cannot be claimed now, or None if it can."""
        if not self.places:
            return f"the next batch takes no more groups of {self.name}"
        last_chance = self._rules.deadline(self.version) <= self.next_step
        if last_chance and self._agreed() and self._pooled():
            return "the clients have agreed to update the weights"
        if last_chance and self.closing:
            return "the batch is complete"
        if self._queue_is_full():
            return "gateway.max_queued_groups are waiting"
        if not self.unbounded and len(self.claimed) >= self._lacking():
            return f"the episodes that {self.name} still needs are all claimed"
        return None

    def add(self, episode: Episode, version: int, uuid: str, client: str) -> bool:
        """Journals an episode and adds it to its group. If it is too stale, only returns False."""
        if self.too_old(version):
            return False
        same = [j for j in self._unfinished if j.episodes[0].problem_id == episode.problem_id]
        index, name = (same[0].index, "") if same else self._new_name()
        job = same[0] if same else Job(index, version=version, group=Group(name, self.name, ()))
        assert job.group is not None
        new = replace(job.group, episodes=(episode,))
        self._acknowledge(Job(index, version=version, group=new), {uuid: client})
        self._unfinished = [other for other in self._unfinished if other.index != index]
        group = replace(job.group, episodes=(*job.episodes, episode))
        self._place(replace(job, version=min(job.version, version), group=group))
        self._shed(self._replaced, "have equal rewards: vary the problems or the rewards")
        if not self._takes_parts:
            self._shed(self._unfinished, f"lack episodes: end {self.repeats} with each task_id")
        return True

    def can_serve(self, step: int, quotas: Sequence[int]) -> bool:
        """Whether the batch is ready. It waits for open episodes that no later step could use."""
        self.quota = quotas[0]
        if not self.quota:
            return True
        episodes = self._pooled() >= self.quota * self.repeats or self._queue_is_full()
        if self._config.by_agreement:
            full = self._queue_is_full() if self.unbounded else episodes
            self.closing = full or (self._agreed() and self._pooled() > 0)
        else:
            self.closing = episodes if self._takes_parts else self.finished >= self.quota
        last_chance = (self._rules.deadline(version) == step for version in self.claimed.values())
        return self.closing and not any(last_chance)

    def _place(self, job: Job) -> None:
        assert job.group is not None
        if len(job.episodes) < self.repeats:
            self._unfinished.append(job)
        elif "non_dummy" in self._config.collection and not has_reward_variance(job.group):
            self._replaced.append(replace(job, group=replace(job.group, set_aside=True)))
        else:
            self._finished.append(job)

    def _take(self, quota: int) -> list[Job]:
        self.closing = False
        for client in self.clients.values():
            client.agreed = False
        self.shows_sync_until = time.monotonic() + _SYNC_SHOWN_SECONDS
        waiting = self._finished + (self._unfinished if self._takes_parts else [])
        room = math.inf if self.unbounded and quota else quota * self.repeats
        taken = []
        for job in sorted(waiting, key=lambda job: job.priority[:2]):
            if room > 0:
                taken.append(job)
                room -= len(job.episodes)
        gone = {job.index for job in taken}
        self._finished = [job for job in self._finished if job.index not in gone]
        self._unfinished = [job for job in self._unfinished if job.index not in gone]
        return taken

    def _lacking(self) -> int:
        """How many training episodes may be open at once.

        A claim does not say which problem it is for. Clients that take their problems in order
        fill the groups exactly. An episode that lands in a surplus group earns one more place.
        """
        if self._takes_parts:
            return self.places * self.repeats - self._pooled()
        count = self.places - self.finished
        sizes = sorted((len(job.episodes) for job in self._unfinished), reverse=True)
        return count * self.repeats - sum(sizes[:count]) + sum(sizes[count:]) if count > 0 else 0

    def _agreed(self) -> bool:
        votes = [client.agreed for client in self.clients.values() if client.active]
        return any(votes) and (self._config.collection.startswith("any") or all(votes))

    def _pooled(self) -> int:
        return sum(len(job.episodes) for job in self._finished + self._unfinished)

    def _queue_is_full(self) -> bool:
        waiting = self.finished + (len(self._unfinished) if self._takes_parts else 0)
        return waiting >= self._config.max_queued_groups

    def _shed(self, jobs: list[Job], cause: str) -> None:
        if len(jobs) > (most := self._config.max_queued_groups):
            self._drop(jobs.pop(0))
            if self._counts["dropped"] % most == 1 % most:
                _log.warning(
                    "%s drops its oldest groups, because more than %d %s "
                    "(gateway.max_queued_groups)",
                    *(self.name, most, cause),
                )
