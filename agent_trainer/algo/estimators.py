"""The maths of the built-in advantages, on plain numbers."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_NOISE = 1e-6  # Relative: a few roundings of a float32.


def spread(returns: Sequence[float]) -> float:
    """The sample standard deviation; exactly 0 when it is only rounding noise."""
    if len(returns) < 2:
        return 0.0
    deviation = float(np.std(returns, ddof=1))
    # Rewards that cancel leave a return near 0 with the noise of its terms, hence the floor.
    return deviation if deviation > _NOISE * max(0.1, *map(abs, returns)) else 0.0


def grpo(returns: Sequence[float]) -> Floats:
    """One advantage for each episode of a group, as in the two below."""
    return dr_grpo(returns) / (spread(returns) or 1.0)


def dr_grpo(returns: Sequence[float]) -> Floats:
    return np.array(returns) - np.mean(returns) if spread(returns) else np.zeros(len(returns))


def rloo(returns: Sequence[float]) -> Floats:
    """Against the mean of the other episodes."""
    return dr_grpo(returns) * len(returns) / max(1, len(returns) - 1)


def gigpo(
    rewards: Sequence[Sequence[float]],
    states: Sequence[Sequence[Hashable]],
    gamma: float,
    step_weight: float,
) -> list[Floats]:
    """One advantage for each turn of a group. Both arguments are by episode, then by turn.

    To its episode's advantage, a turn adds that of its discounted return to go among the group's
    turns that start from the same state.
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
    errors[turn_ends - 1] += rewards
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
    """GAE over turns, each valued at its last token; then within each turn, towards that return."""
    lasts = [turn[-1:] for turn in values]
    returns = np.concatenate(gae(rewards, lasts, turn_gamma, lam, cut)) + np.concatenate(lasts)
    return [gae([end], [turn], gamma, lam)[0] for end, turn in zip(returns, values, strict=True)]


def _discounted_sums(terms: Floats, discount: float) -> Floats:
    sums, later = np.empty(len(terms)), 0.0
    for index in reversed(range(len(terms))):
        sums[index] = later = terms[index] + discount * later
    return sums


def whiten(advantages: Sequence[Floats]) -> list[Floats]:
    """Mean 0 and deviation 1 over all tokens of the batch; all 0 if they differ only by noise."""
    if not len(flat := np.concatenate(advantages)):
        return list(advantages)
    mean, deviation = flat.mean(), spread(flat.tolist())
    return [(turn - mean) / deviation if deviation else np.zeros_like(turn) for turn in advantages]
