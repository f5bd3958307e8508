"""An Atropos task's environments and their queued groups. The task's quota is split by weight."""

import itertools
import logging
import math
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agent_trainer.config.schema import GatewayConfig
from agent_trainer.data.arrivals import Arrivals
from agent_trainer.data.inbox import Inbox
from agent_trainer.data.quotas import apportion
from agent_trainer.data.state import Job
from agent_trainer.data.supply import Rules
from agent_trainer.gateway.atropos.repeats import receipt_for
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.trajectory import Episode, Group

_SILENCE_SECONDS = 30  # An environment asks for the status ten times a second.
_MAX_ENVIRONMENTS = 256

_log = logging.getLogger(__name__)


@dataclass
class Environment:
    name: str
    weight: float = 1.0
    minimum: float = 0.0  # Its smallest share of the task's quota.
    group_size: int | None = None  # Older versions of Atropos do not send it.
    last_size: int | None = None  # The size of the group that it posted last.
    seen: float = field(default_factory=time.monotonic)
    credit: float = 0.0  # Groups that it is owed.
    # Not counted from 0, so that an id from before a restart is not mistaken for a new one.
    id: int = field(default_factory=lambda: secrets.randbelow(2**31))


class AtroposQueue(Inbox):
    def __init__(
        self,
        name: str,
        prefix: str,
        rules: Rules,
        arrivals: Arrivals,
        config: GatewayConfig,
        patience: float,
    ) -> None:
        super().__init__(name, prefix, rules, arrivals)
        self._config, self._patience = config, patience
        self.environments: dict[str, Environment] = {}  # By the task name on their groups.
        self._quota = rules.groups_per_step
        self._waiting_since: float | None = None

    @property
    def live(self) -> list[Environment]:
        oldest = time.monotonic() - min(_SILENCE_SECONDS, self._config.client_timeout_seconds)
        return [one for one in self.environments.values() if one.seen > oldest]

    @property
    def abandoned(self) -> bool:
        return bool(self.environments) and not self.live

    @property
    def _overdue(self) -> bool:
        return time.monotonic() - (self._waiting_since or math.inf) > self._patience

    def register(self, stem: str, weight: float, minimum: float, size: int | None) -> Environment:
        """Adds an environment, which may inherit the name and queued groups of one that left."""
        live = {one.name: one for one in self.live}
        if len(live) >= _MAX_ENVIRONMENTS:
            raise Refusal(429, f"{_MAX_ENVIRONMENTS} environments are connected: use fewer")
        if minimum + sum(one.minimum for one in live.values()) > 1 + 1e-9:
            raise Refusal(400, "the min_batch_allocation of all environments is over 1: lower one")
        if len(self.environments) >= 2 * _MAX_ENVIRONMENTS:
            self.environments = {self.prefix + name: one for name, one in live.items()}
        name = next(name for k in itertools.count() if (name := f"{stem}_{k}") not in live)
        self.environments[self.prefix + name] = new = Environment(name, weight, minimum, size)
        return new

    def unnamed(self, size: int) -> Environment:
        """Finds or registers the environment that sent a group with no `env_id`.

        Only the older versions of Atropos, which register no group size, send such groups.
        """
        old = [one for one in self.live if one.group_size is None]
        if len(old) > 1:
            raise Refusal(
                400,
                "the group has no env_id, and several environments may have sent it: "
                "end the rollout_server_url of each with /task/<a task of its own>",
            )
        known = old or [one for one in self.live if one.group_size == size]
        return known[0] if known else self.register("env", 1.0, 0.0, None)

    def queued(self, environment: Environment) -> int:
        return self._stock()[self.prefix + environment.name]

    def share(self, environment: Environment) -> float:
        return self._shares().get(self.prefix + environment.name, 0.0)

    def batches_queued(self, environment: Environment) -> float:
        """How many steps' worth of groups this environment has queued."""
        asked = self._split(self._quota, [environment] if self._overdue else self.live)
        per_step = max(
            asked[self.prefix + environment.name], math.ceil(self.share(environment) * self._quota)
        )
        return self.queued(environment) / per_step if per_step else math.inf

    def check_room(self, environment: Environment, count: int) -> None:
        most, held = self._config.max_queued_groups, self.queued(environment)
        if held + count > most:
            raise Refusal(
                429,
                f"{environment.name} has {held} groups waiting, and gateway.max_queued_groups is "
                f"{most}: hold back while /status-env shows a queue",
            )

    def add(self, environment: Environment, episodes: Sequence[Episode], content: str) -> None:
        """Journals and queues a group. `content` is the digest that identifies a repeated post."""
        index, name = self._new_name()
        environment.last_size = len(episodes)
        named = tuple(replace(one, id=f"{name}-{n}") for n, one in enumerate(episodes))
        group = Group(name, self.prefix + environment.name, named)
        version = self.version if group.version is None else group.version
        job = Job(index, version=version, group=group)
        self._acknowledge(job, {content: receipt_for(environment.name)})
        if self._survives(job):
            self._place(job)
        elif self._counts["expired"] % 64 == 1:
            _log.warning(
                "groups of %s come too late to be trained: raise rollout.max_staleness",
                environment.name,
            )
        self.on_change()

    def can_serve(self, step: int, quotas: Sequence[int]) -> bool:
        self._quota, self._waiting_since = quotas[0], self._waiting_since or time.monotonic()
        split = self._split(self._quota, [] if self._overdue else self.live)
        stock = self._stock()
        return split.total() == self._quota and split <= stock

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"name": self.prefix + one.name, "share": self.share(one), "queued": self.queued(one)}
            | {"silent_seconds": time.monotonic() - one.seen}
            for one in self.live
        ]

    def _take(self, quota: int) -> list[Job]:
        split, shares, self._waiting_since = self._split(quota, []), self._shares(), None
        if late := self._split(quota, self.live) - split:
            _log.warning(
                "step %d waited too long for %s (rollout.task_timeout_seconds), and runs without "
                "the missing groups",
                *(self.next_step, " and ".join(late)),
            )
        for task, one in self.environments.items():
            owed = one.credit + quota * shares.get(task, 0) - split[task]
            one.credit = max(-self._rules.groups_per_step, min(self._rules.groups_per_step, owed))
        taken: list[Job] = []
        left: list[Job] = []
        for job in self._finished:
            split[_task(job)] -= 1
            (taken if split[_task(job)] >= 0 else left).append(job)
        self._finished = left
        return taken

    def _split(self, quota: int, awaited: Sequence[Environment]) -> Counter[str]:
        """Divides `quota` among environments. One not in `awaited` gives only its queued groups."""
        stock, coming = self._stock(), {self.prefix + one.name for one in awaited}
        due = {t: self._known(t).credit + quota * s for t, s in self._shares().items() if s}
        return +Counter(apportion(quota, due, {t: stock[t] for t in due if t not in coming}))

    def _shares(self) -> dict[str, float]:
        """Each environment's share of the quota: its minimum, plus a weighted part of the rest."""
        tasks = sorted({*(self.prefix + one.name for one in self.live), *self._stock()})
        own = [self._known(task) for task in tasks]
        rest, total = max(0, 1 - sum(one.minimum for one in own)), sum(one.weight for one in own)
        parts = [one.minimum + (rest * one.weight / total if total else 0) for one in own]
        return {task: part / (sum(parts) or 1) for task, part in zip(tasks, parts, strict=True)}

    def _known(self, task: str) -> Environment:
        """The environment, or a default one if a checkpoint's groups outlived their sender."""
        return self.environments.get(task) or Environment(task)

    def _stock(self) -> Counter[str]:
        return Counter(map(_task, self._finished))


def _task(job: Job) -> str:
    return job.group.task if job.group else ""
