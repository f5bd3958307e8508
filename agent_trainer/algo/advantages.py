"""How much better than expected each reply token turned out."""

from collections.abc import Sequence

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
    """One advantage for each episode of a group."""
    deviation = spread(returns)
    if not deviation:
        return np.zeros(len(returns))
    return (np.array(returns) - np.mean(returns)) / deviation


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
    advantages, later = np.empty(len(flat)), 0.0
    for index in reversed(range(len(flat))):
        advantages[index] = later = errors[index] + gamma * lam * later
    return np.split(advantages, turn_ends[:-1])


def whiten(advantages: Sequence[Floats]) -> list[Floats]:
    """Mean 0 and deviation 1 over all tokens of the batch; all 0 if they differ only by noise."""
    flat = np.concatenate(advantages)
    mean, deviation = flat.mean(), spread(flat.tolist())
    return [(turn - mean) / deviation if deviation else np.zeros_like(turn) for turn in advantages]
