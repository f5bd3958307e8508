"""The maths of the built-in advantages, on plain numbers."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_NOISE = 1e-6  # Relative: a few roundings of a float32.


def reward_std(returns: Sequence[float]) -> float:
    """The sample standard deviation; exactly 0 when it is only rounding noise."""
    if len(returns) < 2:
        return 0.0
    deviation = float(np.std(returns, ddof=1))
    # Rewards that cancel give a return near 0 that still has their rounding noise, hence the 0.1.
    return deviation if deviation > _NOISE * max(0.1, *map(abs, returns)) else 0.0


def grpo(returns: Sequence[float]) -> Floats:
    """Each episode's return less the group's mean, divided by the group's standard deviation."""
    return dr_grpo(returns) / (reward_std(returns) or 1.0)


def dr_grpo(returns: Sequence[float]) -> Floats:
    return np.array(returns) - np.mean(returns) if reward_std(returns) else np.zeros(len(returns))


def rloo(returns: Sequence[float]) -> Floats:
    """Each episode's return less the mean return of the other episodes."""
    return dr_grpo(returns) * len(returns) / max(1, len(returns) - 1)


def gigpo(
    rewards: Sequence[Sequence[float]],
    states: Sequence[Sequence[Hashable]],
    gamma: float,
    step_weight: float,
) -> list[Floats]:
    """One advantage for each turn of a group. `rewards` and `states` are by episode and turn.

    A turn gets its episode's advantage plus a step advantage. The step advantage compares the
    turn's discounted return to go with those of the group's turns that start from the same state.
    """
    overall = grpo([math.fsum(own) for own in rewards])
    advantages = [np.full(len(own), value) for own, value in zip(rewards, overall, strict=True)]
    by_state: dict[Hashable, dict[tuple[int, int], float]] = defaultdict(dict)
    for episode, own in enumerate(rewards):
        for turn, to_go in enumerate(_discounted_sums(np.array(own, float), gamma)):
            by_state[states[episode][turn]][episode, turn] = to_go
    for peers in by_state.values():
        for (episode, turn), value in zip(peers, grpo(list(peers.values())), strict=True):
            advantages[episode][turn] += step_weight * value
    return advantages


def gae(
    rewards: Sequence[float], values: Sequence[Floats], gamma: float, lam: float, cut: bool = False
) -> list[Floats]:
    """Advantages over one episode's reply tokens, turn by turn, with observations skipped.

    A turn's reward falls on its last token. An episode that was `cut` from outside has no next
    state to evaluate, so its last token bootstraps from its own value.
    """
    flat = np.concatenate(values)
    turn_ends = np.cumsum([len(turn) for turn in values])
    errors = gamma * np.append(flat[1:], 0.0) - flat
    for end, reward in zip(turn_ends, rewards, strict=True):
        if end:  # A turn with no token gives its reward to the token before, if there is one.
            errors[end - 1] += reward
    if cut:
        errors[-1] = 0.0
    return np.split(_discounted_sums(errors, gamma * lam), turn_ends[:-1])


def bilevel_gae(
    rewards: Sequence[float],
    values: Sequence[Floats],
    gamma: float,
    lam: float,
    turn_gamma: float,
    cut: bool = False,
) -> list[Floats]:
    """GAE at two levels: first over turns, and then over the tokens within each turn.

    A turn's value is that of its last token. Its return from the first level is its reward in the
    second.
    """
    lasts = [turn[-1:] for turn in values]
    returns = np.concatenate(gae(rewards, lasts, turn_gamma, lam, cut)) + np.concatenate(lasts)
    return [gae([end], [turn], gamma, lam)[0] for end, turn in zip(returns, values, strict=True)]


def _discounted_sums(terms: Floats, discount: float) -> Floats:
    sums, later = np.empty(len(terms)), 0.0
    for index in reversed(range(len(terms))):
        sums[index] = later = terms[index] + discount * later
    return sums


def whiten(advantages: Sequence[Floats]) -> list[Floats]:
    """Normalises the batch's tokens to mean 0 and deviation 1, or to 0 if only noise differs."""
    if not len(flat := np.concatenate([np.empty(0), *advantages])):
        return list(advantages)
    mean, deviation = flat.mean(), reward_std(flat.tolist())
    return [(turn - mean) / deviation if deviation else np.zeros_like(turn) for turn in advantages]
