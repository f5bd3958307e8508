"""MAP quality, step by step. `docs/analysis.md` defines the columns."""

import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from analysis.maps import Truth, judge, parse_map, thinking
from analysis.reader import InputError, Row, read_rows
from envs.sokoban.board import Cell

Summary = dict[str, Any]

_SHARES = {
    "act": "Act%",
    "map": "MAP%",
    "position": "P@(r,c)%",
    "row0": "Row0%",
    "perception": "Percept%",
    "retention": "Retain%",
    "hallucination": "Halluc%",
    "recall": "Recall%",
    "exact": "Exact%",
}
_COLUMNS = [
    ("Step", "step", "d"),
    ("N", "n", "d"),
    ("Score", "score", ".3f"),
    ("ThinkLen", "think_len", ".0f"),
    *((title, f"{name}_pct", ".1f") for name, title in _SHARES.items()),
]
_OLDEST_AGE = 5  # Older cells are pooled with these.


def rows_with_maps(path: Path) -> Iterator[tuple[Row, Truth | None, list[str] | None]]:
    """Each row with its true board and its written map, where it has them."""
    for place, row in read_rows(path):
        try:
            truth = Truth.from_info(row.get("info") or {})
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"{place} has a broken board in 'info' ({error}): mend or remove it"
            ) from error
        written = parse_map(row["output"], len(truth.board), len(truth.board[0])) if truth else None
        yield row, truth, written


class _Shares:
    def __init__(self) -> None:
        self._hits: Counter[str | int] = Counter()
        self._totals: Counter[str | int] = Counter()

    def add(self, name: str | int, outcomes: Collection[bool]) -> None:
        self._hits[name] += sum(outcomes)
        self._totals[name] += len(outcomes)

    def percent(self, name: str | int) -> float | None:
        return 100 * self._hits[name] / self._totals[name] if self._totals[name] else None


def summarise(step: int, path: Path) -> Summary:
    shares, scores, turns, characters = _Shares(), {}, 0, 0
    last_seen: dict[Any, dict[Cell, int]] = {}
    for row, truth, written in rows_with_maps(path):
        turns, characters = turns + 1, characters + len(thinking(row["output"]))
        if row.get("score") is not None:
            scores[row["episode_id"]] = row["score"]
        shares.add("act", [row.get("action") is not None])
        if truth is None:
            continue
        shares.add("map", [written is not None])
        seen_at = last_seen.setdefault(row["episode_id"], {})
        seen_at.update(dict.fromkeys(truth.in_view, int(row["turn"])))
        verdicts = judge(written, truth) if written else {"exact": {"map": False}, "retention": {}}
        for name, outcomes in verdicts.items():
            shares.add(name, outcomes.values())
        for cell, right in verdicts["retention"].items():
            if cell in seen_at:
                shares.add(min(row["turn"] - seen_at[cell], _OLDEST_AGE), [right])
    return {
        "step": step,
        "n": turns,
        "score": statistics.fmean(scores.values()) if scores else None,
        "think_len": characters / turns if turns else None,
        **{f"{name}_pct": shares.percent(name) for name in _SHARES},
        "retention_by_age": [shares.percent(age) for age in range(1, _OLDEST_AGE + 1)],
    }


def format_table(summaries: Sequence[Summary]) -> str:
    rows = [[_cell(summary[key], form) for _, key, form in _COLUMNS] for summary in summaries]
    return _align([[title for title, _, _ in _COLUMNS], *rows])


def format_retention(summaries: Sequence[Summary]) -> str:
    header = ["Step", *map(str, range(1, _OLDEST_AGE)), f"{_OLDEST_AGE}+"]
    rows = [
        [str(s["step"]), *(_cell(share, ".1f") for share in s["retention_by_age"])]
        for s in summaries
    ]
    return _align([header, *rows])


def _cell(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def _align(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)
