"""What is known of an episode without its texts, for lists and for counts."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from analysis.failures.causes import cause_of, was_cut_off
from analysis.maps import naming_broken_boards
from analysis.reader import Row, read_rows


@dataclass(frozen=True)
class Outline:
    id: str
    task: str
    problem: str | None
    outcome: str  # solved, unsolved, error or unknown
    cause: str | None  # Why it was lost, if it was.
    cause_turn: int | None
    score: float | None
    kl: float | None  # The mean KL of its turns.
    filtered: str  # kept, dropped or not filtered
    is_branch: bool
    won_though_cut_off: bool
    is_silent: bool  # It ended with no error, but did not report success or failure.

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Outline":
        first = rows[0]
        outcome = "solved" if first.get("success") else "unsolved"
        if first.get("error") is not None:
            outcome = "error"
        elif first.get("success") is None or first.get("unjudged"):
            outcome = "unknown"
        is_silent = outcome == "unknown" and not (first.get("unjudged") or first.get("foreign"))
        cause, turn = cause_of(rows) if outcome == "unsolved" or is_silent else (None, None)
        kl = [row["kl"] for row in rows if row.get("kl") is not None]
        kept = first.get("kept")
        return cls(
            id=str(first["episode_id"]),
            task=first.get("task") or "unknown",
            problem=None if first.get("problem_id") is None else str(first["problem_id"]),
            outcome=outcome,
            cause=cause,
            cause_turn=turn,
            score=first.get("score"),
            kl=statistics.fmean(kl) if kl else None,
            filtered="not filtered" if kept is None else "kept" if kept else "dropped",
            is_branch=first.get("parent_id") is not None,
            won_though_cut_off=outcome == "solved" and was_cut_off(rows),
            is_silent=is_silent,
        )


def episodes_in(path: Path) -> Iterator[tuple[Outline, list[Row]]]:
    """Yields the outline and rows of each run of consecutive rows that share an episode id.

    In other trainers' files, one episode may have several such runs.
    """
    for _, run in itertools.groupby(read_rows(path), lambda found: found[1]["episode_id"]):
        places, rows = map(list, zip(*run, strict=True))
        with naming_broken_boards(f"the episode at {places[0]}"):
            outline = Outline.of(rows)
        yield outline, rows


def outlines_in(path: Path) -> list[Outline]:
    """The settled outline of each episode in a file."""
    return settled([outline for outline, _ in episodes_in(path)])


def settled(outlines: Sequence[Outline]) -> list[Outline]:
    """One outline for each episode of a file.

    An episode that reported no result counts as lost if any episode of its task reported one.
    """
    judged = {one.task for one in outlines if one.outcome in ("solved", "unsolved")}
    whole: dict[str, Outline] = {}
    for one in outlines:
        if one.is_silent and one.task in judged:
            one = replace(one, outcome="unsolved")
        elif one.is_silent:
            one = replace(one, cause=None, cause_turn=None)
        whole.setdefault(one.id, one)
    return list(whole.values())
