"""Keep or drop whole groups. Each episode counts once, whatever its number of turns."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from agent_trainer.algo.estimators import reward_std
from agent_trainer.config.schema import FilterConfig
from agent_trainer.trajectory import Group


def filter_groups(groups: Sequence[Group], config: FilterConfig) -> list[Group]:
    """The groups to train on. Each task's groups are filtered apart from the other tasks'."""
    tasks = dict.fromkeys(group.task for group in groups)
    kept = [one for t in tasks for one in _filter([g for g in groups if g.task == t], config)]
    # A task with no variance at all passes whole, and would dilute the gradient of the others.
    if config.drops_flat_groups and (varied := list(filter(has_reward_variance, kept))):
        return varied
    return kept


def _filter(groups: list[Group], config: FilterConfig) -> list[Group]:
    groups = [g for g in groups if g.completed and not g.set_aside]
    groups = [g for g in groups if has_reward_variance(g) or not config.resample_rounds]
    if config.strategy == "none" or not groups:
        return groups
    scores = [group_score(group, config.score) for group in groups]
    return [groups[index] for index in sorted(select(scores, config))]


def advantage_scale(groups: Sequence[Group], kept: Sequence[Group], config: FilterConfig) -> float:
    """The factor on the advantages that `filter.scale_advantages` asks for.

    The loss is a mean over the kept groups, so dropping weak ones would otherwise enlarge it.
    """
    share = len(kept) / max(1, sum(bool(group.episodes) for group in groups))
    return {"none": 1.0, "share": share, "sqrt": math.sqrt(share)}[config.scale_advantages]


def has_reward_variance(group: Group) -> bool:
    """Whether the group has any reward variance."""
    return group_score(group, "std") > 0


def group_score(group: Group, kind: str) -> float:
    episodes = group.completed
    if kind == "std":
        returns = (
            [episode.score for episode in role.episodes] for role in group.by_role().values()
        )
        return max(map(reward_std, returns), default=0.0)
    if kind == "mean":
        return statistics.fmean(episode.score for episode in episodes)
    if kind == "length":
        return statistics.fmean(sum(len(t.reply_ids) for t in e.turns) for e in episodes)
    # The mean surprise of sampled tokens is an unbiased estimate of the entropy.
    return statistics.fmean(
        -statistics.fmean([p for turn in episode.turns for p in turn.logprobs or ()] or [0])
        for episode in episodes
    )


def select(raw_scores: Sequence[float], config: FilterConfig) -> list[int]:
    """Indices of the scores that pass, best first. Ties keep their order."""
    scores = np.array(raw_scores) * (1 if config.prefer == "largest" else -1)
    order = np.argsort(-scores, kind="stable")
    ranked, value = scores[order], config.value
    ranked = np.exp(ranked - ranked[0]) if config.softmax else ranked - min(ranked[-1], 0)
    slack = 1 - 1e-9  # So that 0.29 x 100 counts as 29.
    if config.strategy == "top_count":
        count = int(value)
    elif config.strategy == "top_fraction":
        count = max(1, math.floor(value * len(ranked) / slack))
    elif config.strategy == "min_p":
        count = int((ranked >= value * ranked[0] * slack).sum())
    elif value >= 1 or not ranked.any():
        count = len(ranked)
    else:
        count = 1 + int((ranked.cumsum() < value * ranked.sum() * slack).sum())
    return order[:count].tolist()
