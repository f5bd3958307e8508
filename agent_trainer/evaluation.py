"""Success on held-out problems, always beside the random agent's on the same problems."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from agent_trainer.algo.intervals import pass_at_k, success_rate
from agent_trainer.concurrency import together
from agent_trainer.errors import UserError
from agent_trainer.learner.stats import Metrics
from agent_trainer.metrics import by_task, episode_metrics, mean, scored
from agent_trainer.rollout.agents import AgentFactory, Baseline
from agent_trainer.schema import Config
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.buffer import describe_failures
from agent_trainer.store.journal import Journal
from agent_trainer.task import Task
from agent_trainer.trajectory import Episode, Group, episodes_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    groups: list[Group]  # A group holds the repeats of one problem.
    metrics: Metrics


class Evaluator:
    """Every evaluation of a run plays the same problems with the same sampling seeds."""

    def __init__(
        self,
        config: Config,
        tasks: list[Task],
        agent: Callable[[Task], AgentFactory],
        journal: Journal | None = None,
    ) -> None:
        self._config, self._tasks, self._agent, self._journal = config, tasks, agent, journal
        self._random: list[Group] | None = None

    async def run(self, step: int) -> Evaluation:
        config, tasks = self._config, self._tasks
        played = await together(
            self._play(
                task,
                self._agent(task),
                f"eval{step}",
                task.seed,
                config.eval.repeats,
                self._journal,
            )
            for task in tasks
        )
        groups = [group for own in played for group in own]
        if self._random is None:
            self._random = []
            for task in (task for task in tasks if task.can("legal_actions")):
                self._random += await self._play(task, partial(Baseline, "random"), "random", 0, 1)
        names = [task.name for task in tasks if config.tasks]
        metrics = by_task(
            "eval", names, partial(measure, groups, self._random, config.eval.repeats)
        )
        by_model = config.eval.agent == "model"
        metrics["eval/temperature"] = config.eval.temperature if by_model else None
        return Evaluation(groups, metrics)

    async def _play(
        self,
        task: Task,
        agent: AgentFactory,
        name: str,
        seed: int,
        repeats: int,
        journal: Journal | None = None,
    ) -> list[Group]:
        count, name = self._config.eval.episodes, task.prefix + name

        async def play(n: int) -> Episode:
            if journal and (known := journal.episodes.get(f"{name}-{n}")):
                return known
            episode = await task.evaluation_runner.play(
                f"{name}-{n}",
                task.problems.evaluation(n % count),
                agent,
                derive_seed(seed, "eval", n),
            )
            if journal and not episode.failed:
                journal.add(episode)
            return episode

        episodes = await together(map(play, range(count * repeats)))
        groups = [Group(f"{name}-{n}", task.name, tuple(episodes[n::count])) for n in range(count)]
        if failures := describe_failures(episodes_of(groups)):
            if all(episode.failed for episode in episodes):
                raise UserError(f"cannot evaluate {task.name}. {failures}")
            _log.warning("the evaluation of %s leaves out failed episodes. %s", task.name, failures)
        return groups


def measure(
    groups: list[Group], random: list[Group], repeats: int, covers: Callable[[str], bool]
) -> Metrics:
    """`random` are the random agent's episodes on the same problems."""
    groups = [group for group in groups if covers(group.task)]
    judged = scored(groups)
    tasks = {group.task for group in judged or groups}
    random = [group for group in random if group.task in tasks]
    comparable = tasks == {group.task for group in random}
    return {
        **episode_metrics(groups),
        **_rate("success", judged),
        **_rate("random_success", scored(random) if comparable else []),
        **_pass_rates(judged, repeats),
        "problems": len({(g.task, e.problem_id) for g in groups for e in g.completed}),
    }


def _rate(name: str, groups: Sequence[Group]) -> Metrics:
    names = (name, f"{name}_low", f"{name}_high")
    if not groups:
        return dict.fromkeys(names)
    rate = success_rate(
        [(f"{g.task}/{e.problem_id}", bool(e.success)) for g in groups for e in g.completed]
    )
    return dict(zip(names, (rate.mean, rate.low, rate.high), strict=True))


def _pass_rates(groups: Sequence[Group], repeats: int) -> Metrics:
    """For powers of two, and for all the repeats."""
    counts = [(len(g.completed), sum(bool(e.success) for e in g.completed)) for g in groups]
    sizes = sorted({repeats, *(2**power for power in range(repeats.bit_length()))})
    return {
        f"pass@{k}": mean(pass_at_k(played, solved, k) for played, solved in counts if played >= k)
        for k in (sizes if repeats > 1 else ())
    }
