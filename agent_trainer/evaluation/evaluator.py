"""Success on held-out problems, always beside that of the baselines on the same problems."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from agent_trainer import pause
from agent_trainer.concurrency import together
from agent_trainer.config.schema import Config
from agent_trainer.data.buffer import describe_failures
from agent_trainer.data.source import Player, Source
from agent_trainer.data.task import Task
from agent_trainer.errors import UserError
from agent_trainer.evaluation.intervals import mean_score, pass_at_k, success_rate
from agent_trainer.evaluation.metrics import (
    by_task,
    episode_metrics,
    mean,
    open_range,
    scored,
    with_silence_as_loss,
)
from agent_trainer.learner.stats import Metrics
from agent_trainer.rollout.problem import Problem
from agent_trainer.seeds import derive_seed
from agent_trainer.store.journal import Journal
from agent_trainer.trajectory import Episode, Group, episodes_of, pass_rate

_log = logging.getLogger(__name__)


class AllFailedError(UserError):
    """Every episode of an evaluation failed. That is the task's error, so the weights are saved."""


@dataclass(frozen=True)
class Evaluation:
    groups: list[Group]  # A group holds the repeats of one problem.
    metrics: Metrics


class Evaluator:
    """Evaluates a run. Each evaluation uses the same problems and the same sampling seeds."""

    def __init__(
        self, config: Config, sources: list[Source], journal: Journal | None = None
    ) -> None:
        self._config, self._sources, self._journal = config, sources, journal
        # The baselines' groups, which are sampled once.
        self._compared: dict[str, list[Group]] | None = None

    async def run(self, step: int) -> Evaluation:
        config, repeats = self._config, self._config.eval.repeats
        tasks = [source.task for source in self._sources]
        played = await together(
            self._play(source.task, source.evaluate, f"eval{step}", source.task.seed, repeats)
            for source in self._sources
        )
        groups = [group for own in played for group in own]
        if self._compared is None:
            self._compared = defaultdict(list)
            for source, task in zip(self._sources, tasks, strict=True):
                for name, player in (_chance(task) | dict(source.baselines())).items():
                    seed, times = (0, 1) if name == "random" else (task.seed, repeats)
                    self._compared[name] += await self._play(task, player, name, seed, times)
        names = [task.name for task in tasks if config.tasks]
        evaluation = against_baselines(groups, self._compared, repeats, names)
        by_model = config.eval.agent == "model"
        evaluation.metrics["eval/temperature"] = config.eval.temperature if by_model else None
        return evaluation

    async def _play(
        self, task: Task, player: Player, name: str, seed: int, repeats: int
    ) -> list[Group]:
        # The random agent is cheap to run again, so it is not journalled.
        journal = None if name == "random" else self._journal
        count, name = task.problems._evaluated(self._config.eval.episodes), task.prefix + name

        async def play(n: int) -> Episode:
            if journal and (known := journal.episodes.get(f"{name}-{n}")):
                return known
            problem = task.problems.evaluation(n % count)
            episode = await player(f"{name}-{n}", problem, derive_seed(seed, "eval", n))
            if journal and not episode.failed:
                journal.add(episode)
                if pause.requested.is_set():
                    raise pause.Paused
            return episode

        episodes = await together(map(play, range(count * repeats)))
        groups = [Group(f"{name}-{n}", task.name, tuple(episodes[n::count])) for n in range(count)]
        if failures := describe_failures(episodes_of(groups)):
            if all(episode.failed for episode in episodes):
                raise AllFailedError(f"cannot evaluate {task.name}. {failures}")
            _log.warning("the evaluation of %s leaves out failed episodes. %s", task.name, failures)
        return groups


def _chance(task: Task) -> dict[str, Player]:
    async def play(name: str, problem: Problem, seed: int) -> Episode:
        [episode] = await task.play(problem, {name: seed}, evaluation=True, agent="random")
        return episode

    return {"random": play} if task.can("legal_actions") else {}


def against_baselines(
    groups: list[Group], baselines: Mapping[str, list[Group]], repeats: int, mix: Sequence[str]
) -> Evaluation:
    """Measures the groups beside the baselines', over all tasks and for each task of `mix`."""
    everyone = [*groups, *chain(*baselines.values())]
    groups = with_silence_as_loss(groups, everyone)
    baselines = {name: with_silence_as_loss(own, everyone) for name, own in baselines.items()}
    return Evaluation(groups, by_task("eval", mix, partial(measure, groups, baselines, repeats)))


def measure(
    groups: list[Group],
    baselines: Mapping[str, list[Group]],
    repeats: int,
    covers: Callable[[str], bool],
) -> Metrics:
    groups = [group for group in groups if covers(group.task)]
    judged = scored(groups)
    tasks = {group.task for group in judged or groups}
    metrics = episode_metrics(groups) | _rate("success", judged) | _score_interval(groups)
    for name in dict.fromkeys(["random", *baselines]):
        played = [group for group in baselines.get(name, ()) if group.task in tasks]
        has_every_task = tasks == {group.task for group in played}
        played = scored(played) if has_every_task else []
        metrics |= _rate(f"{name}_success", played)
        metrics |= {f"{name}_{end}": value for end, value in open_range(played).items()}
        failed = sum(episode.failed for episode in episodes_of(played))
        metrics[f"{name}_failed_episodes"] = failed if played else None
        metrics |= {} if name == "random" else _lift(f"lift_over_{name}", judged, played)
    problems = len({(g.task, e.problem_id) for g in groups for e in g.completed})
    return metrics | _pass_rates(judged, repeats) | {"problems": problems}


def _lift(name: str, groups: Sequence[Group], baseline: Sequence[Group]) -> Metrics:
    """The gain in success rate over a baseline, paired by problem, with a 95% interval."""

    def rates(played: Sequence[Group]) -> dict[tuple[str, str], float]:
        solved = defaultdict(list)
        for group in played:
            for episode in group.completed:
                solved[group.task, episode.problem_id].append(episode)
        return {problem: pass_rate(own) for problem, own in solved.items()}

    theirs = rates(baseline)
    gains = [(str(key), rate - theirs[key]) for key, rate in rates(groups).items() if key in theirs]
    names = (name, f"{name}_low", f"{name}_high")
    if not gains or (lift := mean_score(gains)) is None:
        return dict.fromkeys(names) | {name: mean(gain for _, gain in gains)}
    return dict(zip(names, (lift.mean, lift.low, lift.high), strict=True))


def _rate(name: str, groups: Sequence[Group]) -> Metrics:
    names = (name, f"{name}_low", f"{name}_high")
    if not groups:
        return dict.fromkeys(names)
    rate = success_rate(
        [(f"{g.task}/{e.problem_id}", bool(e.success)) for g in groups for e in g.completed]
    )
    return dict(zip(names, (rate.mean, rate.low, rate.high), strict=True))


def _score_interval(groups: Sequence[Group]) -> Metrics:
    scores = [(f"{g.task}/{e.problem_id}", e.score) for g in groups for e in g.completed]
    interval = mean_score(scores) if scores else None
    return {
        "score_low": interval.low if interval else None,
        "score_high": interval.high if interval else None,
    }


def _pass_rates(groups: Sequence[Group], repeats: int) -> Metrics:
    """pass@k for each power of two up to `repeats`, and for `repeats` itself.

    A problem with fewer than k scored attempts counts with those, so that all k cover the same.
    """
    counts = [(len(g.completed), sum(bool(e.success) for e in g.completed)) for g in groups]
    sizes = sorted({repeats, *(2**power for power in range(repeats.bit_length()))})
    return {
        f"pass@{k}": mean(pass_at_k(n, solved, min(k, n)) for n, solved in counts if n)
        for k in (sizes if repeats > 1 else ())
    }
