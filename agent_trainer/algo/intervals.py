"""Success rates: their confidence intervals, and pass@k."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_Z = 1.959964


@dataclass(frozen=True)
class Rate:
    mean: float
    low: float
    high: float


def success_rate(outcomes: Sequence[tuple[str, bool]]) -> Rate:
    """The rate over (problem, solved) pairs, with a 95% interval over problems.

    Episodes of one problem are not independent, so this is Wilson's interval at the effective
    sample size that the variance between problems implies.
    """
    played = Counter(problem for problem, _ in outcomes)
    solved = Counter(problem for problem, success in outcomes if success)
    total, problems = len(outcomes), len(played)
    mean = solved.total() / total
    size = float(problems)
    if problems > 1 and problems < total and 0 < mean < 1:
        squares = sum((solved[problem] - mean * count) ** 2 for problem, count in played.items())
        variance = squares / total**2 * problems / (problems - 1)
        size = min(total, mean * (1 - mean) / variance) if variance else total
    centre = (mean + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    half = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return Rate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


def pass_at_k(attempts: int, solved: int, k: int) -> float:
    """The chance that k of a problem's attempts, drawn without replacement, hold a success."""
    return 1 - math.comb(attempts - solved, k) / math.comb(attempts, k)
