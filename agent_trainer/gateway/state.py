"""What the routes share, and what the run asks of the gateway."""

import logging
import re
import statistics
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from agent_trainer.config.schema import Config, EpisodeConfig
from agent_trainer.data.arrivals import Arrivals
from agent_trainer.data.inbox import Inbox
from agent_trainer.data.supply import Rules
from agent_trainer.gateway.atropos.provenance import Provenance
from agent_trainer.gateway.atropos.queue import AtroposQueue
from agent_trainer.gateway.generation import Generator
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.gateway.swarm.episodes import OpenEpisode, Swarm
from agent_trainer.gateway.swarm.evaluations import Evaluations
from agent_trainer.gateway.swarm.pool import SwarmPool
from agent_trainer.learner.stats import Metrics
from agent_trainer.rollout.model_policy import Sampling
from agent_trainer.store.appender import Appender

_MAX_NOTICES = _MAX_CLIENT_METRICS = 64

_log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, config: Config, folder: Path) -> None:
        self.config, self.folder = config, folder
        rules, pools = Rules.of(config), {}
        self.queues: dict[str, AtroposQueue] = {}
        self.appender = Appender()
        for name, task in config.outside.items():
            arrivals = Arrivals(folder, name, self.appender)
            common = name, f"{name}/" if config.tasks else "", rules, arrivals, config.gateway
            if task.env_args.id == "swarm":
                pools[name] = SwarmPool(*common, task.rollout.episodes_per_group)
            else:
                self.queues[name] = AtroposQueue(*common, config.rollout.task_timeout_seconds)
        self.swarm = Swarm(pools, Evaluations(folder, self.appender), config.gateway)
        self.provenance = Provenance()
        self.inboxes: dict[str, Inbox] = {**pools, **self.queues}
        self.generator: Generator | None = None
        self.finished = False
        self.uninformed: dict[str, float] = {}  # When each caller last heard that the run goes on.
        self.last_evaluation = 0.0
        self.latest_group: Any = {"tokens": [], "masks": [], "scores": []}
        self.counts: Counter[str] = Counter()
        self._client_metrics: dict[str, list[float]] = defaultdict(list)
        self._notices: set[str] = set()

    @property
    def step(self) -> int:
        """The number of training steps that produced the weights being served."""
        return max(inbox.version for inbox in self.inboxes.values())

    @property
    def booting(self) -> bool:
        return not (self.generator and all(inbox.was_opened for inbox in self.inboxes.values()))

    @property
    def model_name(self) -> str:
        return self.config.model.path or "tiny"

    def ready(self) -> Generator:
        if self.booting or not self.generator:
            raise Refusal(503, "the trainer is starting: try again shortly")
        return self.generator

    async def synced(self) -> None:
        """Waits until the journal is on disk. Await this before acknowledging anything."""
        if not await self.appender.synced():
            raise Refusal(503, "the trainer cannot write its journal, and is stopping")

    def note_refused(self, refusal: Refusal, groups: int) -> None:
        """Counts refused groups and logs why. An Atropos environment logs only the status."""
        self.counts["refused"] += groups
        if refusal.status != 409:  # 409 only says that the run is over.
            kind = re.sub(r"\d+", "", str(refusal))
            self.notice(f"a group was refused: {refusal}. See gateway/refused_groups", kind)

    def limits(self, episode: OpenEpisode | None) -> EpisodeConfig:
        """The limits of the episode's task.

        A call with no episode may come from any Atropos environment, so it gets the limits of the
        Atropos task with the longest context.
        """
        names = [episode.pool.name] if episode else self.queues
        own = [self.config.mix[name].rollout for name in names]
        return max(own or [self.config.rollout], key=lambda one: one.max_context_tokens)

    def sampling(self, options: Options, episode: OpenEpisode | None) -> Sampling:
        limits, evaluation = self.limits(episode), bool(episode and episode.evaluation)
        temperature = (self.config.eval if evaluation else self.config.rollout).temperature
        trained = bool(episode) and not evaluation
        sampling = options.settle(limits.max_reply_tokens, temperature, trained)
        for name, used in sampling.overridden.items():
            outcome = "is ignored" if used is None else f"is replaced by {used}"
            if len(self._notices) < _MAX_NOTICES // 2:  # The rest are kept for other warnings.
                self.notice(f"a request's {name} {outcome}. Responses list that under `overridden`")
        return sampling

    def notice(self, text: str, kind: str = "") -> None:
        """Warns once of each text, or of each `kind` where the texts differ in their details."""
        if (kind or text) not in self._notices and len(self._notices) < _MAX_NOTICES:
            self._notices.add(kind or text)
            _log.warning("%s", text)

    def tell(self, caller: str, finished: bool) -> None:
        """Records whether a caller knows that the run finished. `farewell` waits for the rest."""
        self.uninformed[caller] = time.monotonic()
        if finished:
            del self.uninformed[caller]

    def add_client_metrics(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            has_room = (
                name in self._client_metrics or len(self._client_metrics) < _MAX_CLIENT_METRICS
            )
            if has_room and isinstance(value, int | float) and abs(value) < 1e100:
                self._client_metrics[name].append(value)

    def take_metrics(self) -> Metrics:
        """Returns the gateway's metrics since the previous call, and resets its counters."""
        swarm, queues = self.swarm, self.queues.values()
        causes = ("aborted", "idle", "empty", "late")
        metrics: Metrics = {
            "gateway/clients": sum(len(pool.clients) for pool in swarm.pools.values())
            + sum(len(queue.live) for queue in queues),
            "gateway/open_episodes": len(swarm.open),
            **{f"gateway/{cause}_episodes": swarm.counts[cause] for cause in causes},
            "gateway/refused_groups": self.counts["refused"],
            "gateway/repeated_groups": self.counts["repeated"],
            **{
                f"client/{name}": statistics.fmean(values)
                for name, values in self._client_metrics.items()
            },
        }
        for tally in (swarm.counts, self.counts, self._client_metrics):
            tally.clear()
        return metrics

    def expire(self) -> None:
        self.swarm.expire()
        oldest = time.monotonic() - self.config.gateway.client_timeout_seconds
        self.uninformed = {name: at for name, at in self.uninformed.items() if at > oldest}
        for inbox in self.inboxes.values():
            if inbox.is_open:
                inbox.on_change()
