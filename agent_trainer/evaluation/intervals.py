"""Confidence intervals of success rates and of scores, and pass@k."""

import math
import statistics
from collections import Counter, defaultdict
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
    sample size that the variance between problems implies. That variance is only estimated, so
    Student's t then takes the place of the normal quantile.
    """
    played = Counter(problem for problem, _ in outcomes)
    solved = Counter(problem for problem, success in outcomes if success)
    total, problems = len(outcomes), len(played)
    mean = solved.total() / total
    size, quantile = float(problems), _Z
    if problems > 1 and problems < total and 0 < mean < 1:
        squares = sum((solved[problem] - mean * count) ** 2 for problem, count in played.items())
        variance = squares / total**2 * problems / (problems - 1)
        size = min(total, mean * (1 - mean) / variance) if variance else total
        quantile = _student(problems - 1)
    share = quantile**2 / size
    centre = (mean + share / 2) / (1 + share)
    half = math.sqrt(share * mean * (1 - mean) + share**2 / 4) / (1 + share)
    return Rate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


def mean_score(scores: Sequence[tuple[str, float]]) -> Rate | None:
    """The mean over (problem, score) pairs, with Student's 95% interval over problems.

    With fewer than two problems there is no interval, and the result is None.
    """
    mean, errors = statistics.fmean(score for _, score in scores), defaultdict[str, float](float)
    for problem, score in scores:
        errors[problem] += score - mean
    if (problems := len(errors)) < 2:
        return None
    deviation = math.hypot(*errors.values()) / len(scores) * math.sqrt(problems / (problems - 1))
    half = _student(problems - 1) * deviation
    return Rate(mean, mean - half, mean + half)


def _student(freedom: int) -> float:
    """The 97.5% point of Student's t."""
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(freedom, 0.975))


def pass_at_k(attempts: int, solved: int, k: int) -> float:
    """The chance that k of a problem's attempts, drawn without replacement, hold a success."""
    return 1 - math.comb(attempts - solved, k) / math.comb(attempts, k)
