"""Metrics of episodes. What could not be measured is None, never 0."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from agent_trainer.learner.stats import Metrics
from agent_trainer.trajectory import UNPARSED, Episode, Group, episodes_of


def mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return statistics.fmean(values) if values else None


def by_task(
    section: str, mix: Iterable[str], measure: Callable[[Callable[[str], bool]], Metrics]
) -> Metrics:
    """Metrics over all tasks, then for each task of a mix.

    `measure` is given a predicate that says which task names to cover.
    """
    parts = {section: measure(lambda _: True)}
    parts |= {f"{section}/{task}": measure(partial(_within, task)) for task in mix}
    return {f"{part}/{name}": value for part, own in parts.items() for name, value in own.items()}


def _within(task: str, name: str) -> bool:
    """Whether `name` is the task or a part of it that a source named, as in `outside/gsm8k_0`."""
    return name == task or name.startswith(f"{task}/")


def tasks_with_verdicts(groups: Sequence[Group]) -> set[str]:
    """The tasks in which any episode says whether it succeeded."""
    return {g.task for g in groups if any(e.success is not None for e in g.completed)}


def with_silence_as_loss(groups: Sequence[Group], others: Sequence[Group]) -> list[Group]:
    """The groups, marked as lost in each task for which only `others` have verdicts.

    A task may report only its wins. A player that never wins it then has a rate of 0, which only
    the episodes of another player can show.
    """
    tasks = tasks_with_verdicts(others) - tasks_with_verdicts(groups)

    def settled(episode: Episode) -> Episode:
        return replace(episode, success=False) if episode.rated else episode

    return [
        replace(g, episodes=tuple(map(settled, g.episodes))) if g.task in tasks else g
        for g in groups
    ]


def scored(groups: Sequence[Group]) -> list[Group]:
    """The groups of the tasks that report success, without their unjudged episodes.

    Some tasks report success only at their end. So once any episode of a task reports it, an
    episode that does not counts as a failure.
    """
    tasks = tasks_with_verdicts(groups)
    judged = (
        replace(group, episodes=tuple(one for one in group.episodes if not one.unjudged))
        for group in groups
        if group.task in tasks
    )
    return [group for group in judged if group.episodes]


def open_range(groups: Sequence[Group]) -> Metrics:
    """The success rate if every failed episode had been a loss, and if each had been a win."""
    judged = scored(groups)
    outcomes = [bool(episode.success) for group in judged for episode in group.completed]
    if not outcomes:
        return {"success_min": None, "success_max": None}
    unscored = {group.task for group in groups if group.completed} - {g.task for g in judged}
    failed = sum(e.failed for group in groups if group.task not in unscored for e in group.episodes)
    total = len(outcomes) + failed
    return {"success_min": sum(outcomes) / total, "success_max": (sum(outcomes) + failed) / total}


def episode_metrics(groups: Sequence[Group]) -> Metrics:
    completed = [episode for group in groups for episode in group.completed]
    turns = [turn for episode in completed for turn in episode.turns]
    return {
        "success": mean(bool(e.success) for group in scored(groups) for e in group.completed),
        **open_range(groups),
        "score": mean(episode.score for episode in completed),
        "turns": mean(len(episode.turns) for episode in completed),
        "reply_tokens": mean(len(turn.reply_ids) for turn in turns if turn.reply_ids),
        "invalid_share": mean(turn.action is None for turn in turns if turn.action != UNPARSED),
        "cut_off_share": mean(t.finish_reason == "length" for t in turns if t.finish_reason),
        "episodes": len(completed),
        "failed_episodes": len(episodes_of(groups)) - len(completed),
        "unjudged_episodes": sum(episode.unjudged for episode in completed),
        "trimmed_episodes": sum(episode.trimmed for episode in completed),
        "context_full_episodes": sum(e.end_reason == "context_full" for e in completed),
        **{
            name: mean(episode.metrics[name] for episode in completed if name in episode.metrics)
            for name in sorted({name for episode in completed for name in episode.metrics})
        },
    }
