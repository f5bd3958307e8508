"""Metrics of episodes. What could not be measured is None, never 0."""

import statistics
from collections.abc import Iterable, Sequence

from agent_trainer.learner.stats import Metrics
from agent_trainer.trajectory import Episode


def mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return statistics.fmean(values) if values else None


def episode_metrics(prefix: str, episodes: Sequence[Episode]) -> Metrics:
    completed = [episode for episode in episodes if not episode.failed]
    turns = [turn for episode in completed for turn in episode.turns]
    # Some environments report success only at their end, so once any does, silence is failure.
    reported = any(episode.success is not None for episode in completed)
    metrics = {
        "success": mean(bool(episode.success) for episode in completed) if reported else None,
        "score": mean(episode.score for episode in completed),
        "turns": mean(len(episode.turns) for episode in completed),
        "reply_tokens": mean(len(turn.reply_ids) for turn in turns if turn.reply_ids),
        "invalid_share": mean(turn.action is None for turn in turns),
        "cut_off_share": mean(t.finish_reason == "length" for t in turns if t.finish_reason),
        "episodes": len(completed),
        "failed_episodes": len(episodes) - len(completed),
        "context_full_episodes": sum(e.end_reason == "context_full" for e in completed),
    }
    return {f"{prefix}/{name}": value for name, value in metrics.items()}
