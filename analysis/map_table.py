"""Summaries of steps as a table, as JSON and as CSV."""

import json
from collections.abc import Sequence
from typing import Any

from analysis.summary import AGES, SHARES, Summary
from analysis.text import align, cell

_COLUMNS = [
    ("Step", "step", "d"),
    ("N", "n", "d"),
    ("Score", "score", ".3f"),
    ("ThinkLen", "think_len", ".0f"),
    *((title, f"{name}_pct", ".1f") for name, title in SHARES.items()),
]


def table_cells(summaries: Sequence[Summary]) -> list[list[str]]:
    rows = [[cell(summary[key], form) for _, key, form in _COLUMNS] for summary in summaries]
    return [[title for title, _, _ in _COLUMNS], *rows]


def format_table(summaries: Sequence[Summary]) -> str:
    return align(table_cells(summaries))


def format_retention(summaries: Sequence[Summary]) -> str:
    rows = [[str(s["step"]), *map(cell, s["retention_by_age"])] for s in summaries]
    return align([["Step", *AGES], *rows])


def format_json(summaries: Sequence[Summary]) -> str:
    return json.dumps(summaries, indent=2)


def format_csv(summaries: Sequence[Summary]) -> str:
    """The summaries as CSV. All cells are numbers, so none is quoted. Unmeasured ones are empty."""
    keys = [key for _, key, _ in _COLUMNS]
    ages = [f"retention_age_{n}_pct" for n in range(1, len(AGES) + 1)]
    rows: list[list[Any]] = [
        [*map(summary.get, keys), *summary["retention_by_age"]] for summary in summaries
    ]
    return "\n".join(
        ",".join("" if value is None else str(value) for value in row)
        for row in [keys + ages, *rows]
    )
