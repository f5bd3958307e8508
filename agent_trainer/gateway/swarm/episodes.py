"""Swarm episodes, from their claim to their end."""

import logging
import secrets
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from agent_trainer import console
from agent_trainer.config.schema import EpisodeConfig, GatewayConfig
from agent_trainer.gateway.generation import Generator
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.gateway.swarm.evaluations import Evaluations
from agent_trainer.gateway.swarm.pool import Client, SwarmPool
from agent_trainer.rollout.model_policy import ModelPolicy
from agent_trainer.trajectory import Episode

KEY_PREFIX = "episode-"

_MAX_CLIENTS = 4096  # For each task.
_MAX_REMEMBERED_ENDS = 2**16
_MAX_EVALUATION_EPISODES = 2**16  # For each step.

_log = logging.getLogger(__name__)


@dataclass
class OpenEpisode:
    client: str
    pool: SwarmPool
    evaluation: bool
    version: int
    timeout_seconds: float
    policy: ModelPolicy
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    key: str = field(default_factory=lambda: KEY_PREFIX + secrets.token_hex(24))
    problem_hint: str = ""  # The task_id that its client means to end it with, if it has said.
    turns_at_overflow: int | None = None  # How many turns it had when a prompt last did not fit.
    replies_in_progress: int = 0
    _last_call: float = field(default_factory=time.monotonic)

    @property
    def overflowed(self) -> bool:
        """Whether a prompt did not fit, and the agent has had no reply since."""
        return self.turns_at_overflow == len(self.policy.turns)

    @property
    def idle_seconds(self) -> float:
        return 0 if self.replies_in_progress else time.monotonic() - self._last_call

    @contextmanager
    def calling(self, replies: int) -> Iterator[None]:
        self.replies_in_progress += replies
        try:
            yield
        finally:
            self.replies_in_progress -= replies
            self._last_call = time.monotonic()


@dataclass(frozen=True)
class EpisodeReport:
    problem_id: str
    reward: float
    success: bool | None
    info: dict[str, Any]


class Swarm:
    def __init__(
        self, pools: Mapping[str, SwarmPool], evaluations: Evaluations, config: GatewayConfig
    ) -> None:
        self.pools, self.evaluations, self._config = pools, evaluations, config
        self.open: dict[str, OpenEpisode] = {}
        self.by_key: dict[str, OpenEpisode] = {}
        self.counts: Counter[str] = Counter()  # Episodes that entered no group, by cause.
        self.is_throttled = False  # Whether any claim has come with a throttle policy.
        # For each ended episode, its client and why it was not kept (None if it was).
        self._ends: dict[str, tuple[str, str | None]] = {}
        self._warned_step: int | None = None

    def recover(self) -> None:
        """Reloads evaluation episodes. Call it after the run sets aside its lost steps' records."""
        self._ends |= {uuid: (client, None) for uuid, client in self.evaluations.recover()}

    def pool(self, task: str | None) -> SwarmPool:
        if task in self.pools or (task is None and len(self.pools) == 1):
            return self.pools[task or next(iter(self.pools))]
        raise Refusal(
            400,
            f"this run's swarm tasks are {', '.join(self.pools)}: "
            "name one as task in the body, or end the server's URL with /task/<name>",
        )

    def hear_from(self, client: str, pool: SwarmPool, active: bool | None = None) -> Client:
        if client not in pool.clients and len(pool.clients) >= _MAX_CLIENTS:
            raise Refusal(429, f"{_MAX_CLIENTS} clients are known: keep one client_uuid a process")
        if not pool.had_clients:
            console.say(f"The first client of {pool.name} has connected")
        known, pool.had_clients = pool.clients.setdefault(client, Client(0)), True
        known.seen, known.active = time.monotonic(), known.active if active is None else active
        return known

    def no_room(self, pool: SwarmPool, evaluation: bool) -> str | None:
        if len(self.open) >= self._config.max_open_episodes:
            return f"{len(self.open)} episodes are open, which is gateway.max_open_episodes"
        if not evaluation:
            return pool.no_room() if pool.is_open else "the run takes no more training episodes"
        if self.evaluations.count(pool.version) >= _MAX_EVALUATION_EPISODES:
            return f"this step has been evaluated in {_MAX_EVALUATION_EPISODES} episodes"
        return None

    def claim(
        self,
        client: str,
        pool: SwarmPool,
        evaluates: int | None,
        timeout: float,
        generator: Generator,
        limits: EpisodeConfig,
    ) -> OpenEpisode:
        """Opens an episode. `evaluates` is the step that it evaluates, or None for training."""
        evaluation, version = (
            evaluates is not None,
            pool.version if evaluates is None else evaluates,
        )
        policy = generator.policy(limits, evaluation)
        episode = OpenEpisode(client, pool, evaluation, version, timeout, policy)
        self.open[episode.id] = self.by_key[episode.key] = episode
        if not evaluation:
            if pool.is_empty:  # Any agreement came too late for the last batch.
                for other in pool.clients.values():
                    other.agreed = False
            pool.claimed[episode.id] = episode.version
        return episode

    def end(
        self, client: str, name: str, outcome: EpisodeReport | None, active: bool
    ) -> str | None:
        """Ends an episode, or aborts it if `outcome` is None. Returns any reason for dropping it.

        Ending it again returns the same answer, since the client may have missed the first.
        """
        for pool in self.pools.values():
            if name in pool.receipts:  # Perhaps from before a restart.
                self._ends.setdefault(name, (pool.receipts[name], None))
        if name not in self.open and name not in self._ends:
            raise Refusal(400, "there is no such episode: it was idle, or the trainer restarted")
        if client != (self.open[name].client if name in self.open else self._ends[name][0]):
            raise Refusal(404, "that episode belongs to another client")
        if episode := self.open.get(name):
            if not episode.evaluation:
                self.hear_from(client, episode.pool, active)
            if outcome is None:
                self.counts["aborted"] += 1
            self._close(episode, self._keep(episode, outcome) if outcome else "it was aborted")
        return self._ends[name][1]

    def expire(self) -> None:
        for episode in [e for e in self.open.values() if e.idle_seconds > e.timeout_seconds]:
            self.counts["idle"] += 1
            self._close(episode, f"it made no model call for {episode.timeout_seconds:g} s")
        busy = {episode.client for episode in self.open.values()}
        oldest = time.monotonic() - self._config.client_timeout_seconds
        for pool in self.pools.values():
            pool.clients = {n: c for n, c in pool.clients.items() if n in busy or c.seen > oldest}

    def _keep(self, episode: OpenEpisode, outcome: EpisodeReport) -> str | None:
        if not episode.policy.turns:
            self.counts["empty"] += 1
            return why_empty(episode)
        *turns, last = episode.policy.turns
        last = replace(last, reward_breakdown={"client": outcome.reward}, info=outcome.info)
        ended = Episode(
            f"{episode.pool.prefix}{episode.id}",
            outcome.problem_id,
            (*turns, last),
            "context_full" if episode.overflowed else "terminated",
            outcome.success,
        )
        if episode.evaluation:
            if self.evaluations.is_closed(episode.version):
                return f"the evaluation of step {episode.version} is closed, as later ones began"
            task = episode.pool.name
            self.evaluations.add(episode.version, task, ended, episode.id, episode.client)
        elif not episode.pool.is_open:
            return "the run had stopped taking episodes"
        elif not episode.pool.add(ended, episode.version, episode.id, episode.client):
            self.counts["late"] += 1
            return "it was sampled by weights that are too old now"
        return None

    def _close(self, episode: OpenEpisode, lost: str | None) -> None:
        del self.open[episode.id], self.by_key[episode.key]
        episode.pool.claimed.pop(episode.id, None)
        if lost and episode.evaluation and episode.policy.turns:
            self._warn_of_lost_evaluation(episode.version, lost)
        self._ends[episode.id] = episode.client, lost
        if len(self._ends) > _MAX_REMEMBERED_ENDS:
            del self._ends[next(iter(self._ends))]
        episode.pool.on_change()

    def _warn_of_lost_evaluation(self, step: int, cause: str) -> None:
        if step != self._warned_step:
            self._warned_step = step
            _log.warning(
                "the evaluation of step %d leaves out an episode that the model had begun, because "
                "%s. If a bad reply can make the agent fail, this raises the success rate: end "
                "such an episode with a reward",
                *(step, cause),
            )


def why_empty(episode: OpenEpisode) -> str:
    """Why an episode has no turn, and the fix."""
    if episode.overflowed:
        return "its first prompt was too long: shorten it, or raise rollout.max_context_tokens"
    return "no reply was sampled with its key: give the SDK the episode's api_key"
