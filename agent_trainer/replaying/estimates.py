"""From continuations to chances, with their intervals."""

import math
import statistics
from collections.abc import Sequence

from scipy.stats import binomtest

from agent_trainer.evaluation.intervals import mean_score
from agent_trainer.replaying.result import Chance, Change
from agent_trainer.trajectory import Episode


def chance_of(continuations: Sequence[Episode], reports_success: bool) -> Chance:
    """The continuations' success rate and score. If `reports_success`, no report is a loss."""
    done = [episode for episode in continuations if episode.rated]
    count, failed = len(continuations), len(continuations) - len(done)
    success = low = high = None
    if reports_success and done:
        wins = sum(bool(episode.success) for episode in done)
        success = wins / len(done)
        low = float(binomtest(wins, count).proportion_ci().low)
        high = float(binomtest(wins + failed, count).proportion_ci().high)
    score = statistics.fmean(episode.score for episode in done) if done else None
    span = mean_score([(episode.id, episode.score) for episode in done]) if done else None
    score_low, score_high = (span.low, span.high) if span else (None, None)
    return Chance(success, low, high, score, score_low, score_high, count, failed)


def outcome_of(episode: Episode, reports_success: bool) -> Chance:
    """The episode's real result as a `Chance`, for the point after its last turn."""
    if not episode.rated:
        return Chance(None, None, None, None, None, None, 0, 0)
    won, score = float(bool(episode.success)) if reports_success else None, episode.score
    return Chance(won, won, won, score, score, score, 0, 0)


def lost_at(episode: Episode, before: Sequence[Chance]) -> int | None:
    if episode.success or not episode.rated:
        return None
    return max((turn for turn, chance in enumerate(before) if chance.success), default=None)


def change_between(what: str, turn: int, changed: Chance, unchanged: Chance) -> Change:
    """The difference between two success rates, with Newcombe's interval.

    That interval takes the two as independent, so their shared seeds make it err on the wide side.
    """
    if not ((new := _margins(changed)) and (old := _margins(unchanged))):
        return Change(what, turn, changed, unchanged, None, None, None)
    gain = new[0] - old[0]
    low, high = gain - math.hypot(new[1], old[2]), gain + math.hypot(new[2], old[1])
    return Change(what, turn, changed, unchanged, gain, low, high)


def _margins(chance: Chance) -> tuple[float, float, float] | None:
    """The chance of success, and how far its interval reaches below it and above it."""
    if chance.success is None or chance.low is None or chance.high is None:
        return None
    return chance.success, chance.success - chance.low, chance.high - chance.success
