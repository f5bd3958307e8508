"""Intervals over boards and seeds. Turns and repeated episodes are not independent evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

Counts = Mapping[tuple[str, str], tuple[int, int]]  # (task, problem) -> (solved, played)


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float
    boards: int


def success(runs: Sequence[Counts]) -> Estimate | None:
    """The success rate with Wilson's interval, at the sample size that the variance implies.

    Boards may agree by chance, so that size is never above the number of episodes.
    """
    if not (spread := _spread([runs], paired_seeds=False)):
        return None
    mean, variance, quantile, boards = spread
    episodes = sum(played for run in runs for _, played in run.values())
    size = min(episodes, mean * (1 - mean) / variance) if variance else boards
    share = quantile**2 / size
    centre, half = mean + share / 2, math.sqrt(share * mean * (1 - mean) + share**2 / 4)
    return Estimate(
        mean, max(0, centre - half) / (1 + share), (centre + half) / (1 + share), boards
    )


def difference(
    runs: Sequence[Counts], base: Sequence[Counts], paired_seeds: bool
) -> Estimate | None:
    """The success rate of `runs` minus that of `base`, paired on the boards that both have."""
    if not (spread := _spread([runs, base], paired_seeds)):
        return None
    mean, variance, quantile, boards = spread
    half = quantile * math.sqrt(variance) if variance else 3 / boards  # The rule of three.
    return Estimate(mean, max(-1, mean - half), min(1, mean + half), boards)


def _spread(
    sides: Sequence[Sequence[Counts]], paired_seeds: bool
) -> tuple[float, float, float, int] | None:
    """The first side's rate minus any second's, its variance, t quantile and number of boards.

    A side's rate on a board is over the runs that have it, since errors may take it from others.
    """
    boards = sorted(set.intersection(*({board for run in side for board in run} for side in sides)))
    if not boards:
        return None
    tables = [_table(side, boards) for side in sides]
    played = np.concatenate(tables)[..., 1].sum(0)
    weights = played / played.sum()
    rates = [
        sign * np.ma.divide(table[..., 0], table[..., 1])  # Masked where a run lacks a board.
        for sign, table in zip((1, -1), tables, strict=False)
    ]
    by_board = np.sum([own.mean(0) for own in rates], 0)
    by_seed = [np.ma.average(own, 1, weights) for own in rates]
    mean, count = round(float(weights @ by_board), 12), len(boards)
    parts = [(np.sum((weights * (by_board - mean)) ** 2) * count / max(1, count - 1), count - 1)]
    for own in map(np.ma.compressed, [sum(by_seed)] if paired_seeds else by_seed):
        parts += [(own.var(ddof=1) / len(own), len(own) - 1)] if len(own) > 1 else []
    variance = round(float(sum(part for part, _ in parts)), 12)
    if not variance:
        return mean, 0, _student(1e4), count
    # Satterthwaite's approximation of the degrees of freedom.
    freedom = variance**2 / sum(part**2 / max(1, degrees) for part, degrees in parts)
    return mean, variance, _student(max(1, freedom)), count


def _table(runs: Sequence[Counts], boards: Sequence[tuple[str, str]]) -> np.ndarray:
    """The solved and the played episodes, by run and by board."""
    return np.array([[run.get(board, (0, 0)) for board in boards] for run in runs])


def _student(freedom: float) -> float:
    """The 97.5% point of Student's t."""
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(freedom, 0.975))
