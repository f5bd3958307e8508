"""The cause of one lost episode. `docs/why-it-lost.md` gives the rules in words."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from analysis.failures.sokoban import deadlock
from analysis.reader import Row

TURN_LIMIT = "turn limit"
CUT_OFF = "cut-off replies"

_TIMES = 3  # Repeats that make a loop. Two may be chance, or the way back from a dead end.
_SHARE_OF_BAD_REPLIES = 0.25
_ENDINGS = {
    "max_turns": TURN_LIMIT,
    "truncated": TURN_LIMIT,
    "context_full": "context full",
    "gave_up": "gave up",
}

Rows = Sequence[Row]
Found = tuple[str, int] | None  # A cause's name, and its place among the rows.


class Cause(NamedTuple):
    name: str
    turn: int  # The turn at which the cause began.


def cause_of(rows: Rows) -> Cause:
    """Why an episode was lost, given its turns in order. The first rule that applies decides."""
    ending = _ENDINGS.get(str(rows[-1].get("end_reason")), "wrong result"), len(rows) - 1
    found = (rule(rows) for rule in (_named, deadlock, _bad_replies, _repetition))
    name, place = next(filter(None, found), ending)
    return Cause(name, rows[place]["turn"])


def was_cut_off(rows: Rows) -> bool:
    """Whether cut-off replies would be blamed, had this episode been lost."""
    return (found := _bad_replies(rows)) is not None and found[0] == CUT_OFF


def _named(rows: Rows) -> Found:
    """The first `failure_cause` that the environment, the rollout or a tool recorded."""
    named = ((row["failure_cause"], n) for n, row in enumerate(rows) if row.get("failure_cause"))
    return next(named, None)


def _bad_replies(rows: Rows) -> Found:
    def is_cut_off(row: Row) -> bool:
        """A cut-off is harmless if an action was parsed. A raw action is the whole reply."""
        if row.get("finish_reason") != "length":
            return False
        return not row.get("action") or row["output"].strip() in str(row["action"])

    tests: dict[str, Callable[[Row], bool]] = {
        CUT_OFF: is_cut_off,
        "malformed replies": lambda row: row.get("action", "") is None,
    }
    for name, is_bad in tests.items():
        bad = [place for place, row in enumerate(rows) if is_bad(row)]
        ended_it = is_bad(rows[-1]) and rows[-1].get("end_reason") == "terminated"
        if ended_it or len(bad) >= _SHARE_OF_BAD_REPLIES * len(rows):
            return name, bad[0]
    return None


def _repetition(rows: Rows) -> Found:
    actions = [row.get("action") or row["output"] for row in rows]
    states = [(row.get("info") or {}).get("state_key") for row in rows]
    if None in states:
        return _repeated_to_the_end(actions) if rows[-1].get("end_reason") in _ENDINGS else None
    moves = list(zip(map(repr, states), map(repr, actions), strict=True))
    for place, move in enumerate(moves):
        if moves[place : place + _TIMES] == [move] * _TIMES:
            return "repeated action", place
    [(commonest, times)] = Counter(moves).most_common(1)
    return ("cycle", moves.index(commonest)) if times >= _TIMES else None


def _repeated_to_the_end(actions: Sequence[object]) -> Found:
    """Finds a loop in actions alone. Without states, only one that lasts to the end counts."""
    for period in range(1, len(actions) // _TIMES + 1):
        start = len(actions) - period
        while start and actions[start - 1] == actions[start - 1 + period]:
            start -= 1
        if len(actions) - start >= _TIMES * period:
            return "repeated action" if period == 1 else "cycle", start
    return None
