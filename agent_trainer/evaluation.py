"""Success on held-out problems, always beside the random agent's on the same problems."""

import logging
from dataclasses import dataclass
from functools import partial

from agent_trainer.algo.intervals import success_rate
from agent_trainer.errors import UserError
from agent_trainer.learner.stats import Metrics
from agent_trainer.metrics import episode_metrics
from agent_trainer.rollout.agents import AgentFactory, Baseline
from agent_trainer.rollout.episode import EpisodeRunner, together
from agent_trainer.schema import EvalConfig
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.buffer import describe_failures
from agent_trainer.sources.problems import Problems
from agent_trainer.trajectory import Episode, Group

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    groups: list[Group]
    metrics: Metrics

    @property
    def episodes(self) -> list[Episode]:
        return [episode for group in self.groups for episode in group.episodes]


class Evaluator:
    """Every evaluation of a run plays the same problems with the same sampling seeds."""

    def __init__(
        self,
        runner: EpisodeRunner,
        problems: Problems,
        agent: AgentFactory,
        config: EvalConfig,
        seed: int,
    ) -> None:
        self._runner, self._problems, self._agent = runner, problems, agent
        self._config, self._seed = config, seed
        self._chance: Metrics | None = None

    async def run(self, step: int) -> Evaluation:
        episodes = await self._play(self._agent, f"eval{step}", self._seed)
        if self._chance is None:
            can = "legal_actions" in self._runner.host.abilities.methods
            played = await self._play(partial(Baseline, "random"), "random", 0) if can else []
            self._chance = _rate("eval/random_success", played)
        metrics = episode_metrics("eval", episodes) | _rate("eval/success", episodes) | self._chance
        metrics["eval/problems"] = len({e.problem_id for e in episodes if not e.failed})
        by_model = self._config.agent == "model"
        metrics["eval/temperature"] = self._config.temperature if by_model else None
        return Evaluation([Group(e.id, self._runner.host.name, (e,)) for e in episodes], metrics)

    async def _play(self, agent: AgentFactory, name: str, seed: int) -> list[Episode]:
        episodes = await together(
            self._runner.play(
                f"{name}-{n}", self._problems.evaluation(n), agent, derive_seed(seed, "eval", n)
            )
            for n in range(self._config.episodes)
        )
        if failures := describe_failures(episodes):
            if all(episode.failed for episode in episodes):
                raise UserError(f"cannot evaluate. {failures}")
            _log.warning("evaluation leaves out failed episodes. %s", failures)
        return episodes


def _rate(name: str, episodes: list[Episode]) -> Metrics:
    names = (name, f"{name}_low", f"{name}_high")
    if all(episode.success is None for episode in episodes):
        return dict.fromkeys(names)
    rate = success_rate([(e.problem_id, bool(e.success)) for e in episodes if not e.failed])
    return dict(zip(names, (rate.mean, rate.low, rate.high), strict=True))
