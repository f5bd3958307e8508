"""MAP quality of one step's turns. `docs/analysis.md` defines the figures."""

import statistics
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from analysis.maps import Reading, readings, thinking
from envs.sokoban.board import Cell

Summary = dict[str, Any]

SHARES = {
    "act": "Act%",
    "map": "MAP%",
    "position": "P@(r,c)%",
    "row0": "Row0%",
    "perception": "Percept%",
    "retention": "Retain%",
    "inner_retention": "Inner%",
    "hallucination": "Halluc%",
    "recall": "Recall%",
    "exact": "Exact%",
}
AGES = ["1", "2", "3", "4", "5+"]  # Turns since a cell was last in view.


class Tally:
    """Running totals of a step's turns. Its memory grows with episodes, and not with turns."""

    def __init__(self) -> None:
        self._hits: Counter[str | int] = Counter()
        self._totals: Counter[str | int] = Counter()
        self._scores: dict[str | int, float] = {}
        self._failed: set[str | int] = set()
        self._turns = self._characters = 0
        self._episode: str | int | None = None
        self._last_seen: dict[Cell, int] = {}

    def add(self, reading: Reading) -> None:
        """Counts a turn. Branches stay out of the mean score, and shared turns count only once."""
        row = reading.row
        if row["episode_id"] != self._episode:  # An episode's rows follow one another.
            self._episode, self._last_seen = row["episode_id"], {}
        if reading.truth:
            self._last_seen.update(dict.fromkeys(reading.truth.in_view, int(row["turn"])))
        if row.get("shared"):
            return
        self._turns += 1
        self._characters += len(thinking(row["output"]))
        if row.get("error") is not None:
            self._failed.add(row["episode_id"])
        if row.get("score") is not None and row.get("parent_id") is None:
            self._scores[row["episode_id"]] = row["score"]
        if row.get("action") != "":  # An empty action marks a reply that the trainer did not parse.
            self._count("act", [row.get("action") is not None])
        if reading.wants_map:
            self._count("map", [reading.written is not None])
        for name, outcomes in reading.verdicts.items():
            self._count(name, outcomes.values())
        for cell, right in reading.verdicts.get("retention", {}).items():
            if cell in self._last_seen:
                self._count(min(row["turn"] - self._last_seen[cell], len(AGES)), [right])

    @property
    def failed_episodes(self) -> int:
        return len(self._failed)

    def summary(self, step: int) -> Summary:
        turns = self._turns
        return {
            "step": step,
            "n": turns,
            "score": statistics.fmean(self._scores.values()) if self._scores else None,
            "think_len": self._characters / turns if turns else None,
            **{f"{name}_pct": self._percent(name) for name in SHARES},
            "retention_by_age": [self._percent(age) for age in range(1, len(AGES) + 1)],
        }

    def _count(self, name: str | int, outcomes: Collection[bool]) -> None:
        self._hits[name] += sum(outcomes)
        self._totals[name] += len(outcomes)

    def _percent(self, name: str | int) -> float | None:
        return 100 * self._hits[name] / self._totals[name] if self._totals[name] else None


def tally_of(path: Path) -> Tally:
    tally = Tally()
    for reading in readings(path):
        tally.add(reading)
    return tally


def summarise(step: int, path: Path) -> Summary:
    return tally_of(path).summary(step)


def failed_note(tallies: Mapping[int, Tally]) -> str | None:
    """A note on the errored episodes that the score leaves out, or None. `tallies` are by step."""
    counts = {step: tally.failed_episodes for step, tally in tallies.items()}
    listed = ", ".join(f"{count} at step {step}" for step, count in counts.items() if count)
    return f"Score leaves out the episodes that failed with an error: {listed}." if listed else None


def missing_board_note(summaries: Collection[Summary]) -> str | None:
    if any(summary["exact_pct"] is not None for summary in summaries):
        return None
    if all(summary["map_pct"] is None for summary in summaries):
        return "The MAP columns need a true board in 'info', and these turns have none."
    names = ", ".join(list(SHARES.values())[list(SHARES).index("perception") :])
    return f"{names} need a true board, and these files have none."
