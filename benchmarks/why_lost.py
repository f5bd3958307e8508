"""Checks `failures` and replay on a finished run of the default experiment.

    python -m benchmarks.why_lost RUN [--episodes 50]

It counts the causes, tests each deadlock with a search that shares no code with the solver, and
replays lost episodes of the last evaluation with their maps corrected.
"""

import argparse
import contextlib
import io
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import agent_trainer as at
from agent_trainer.evaluation.intervals import mean_score
from analysis.failures.causes import TURN_LIMIT
from analysis.outlines import Outline, episodes_in
from analysis.reader import Row
from analysis.runs import Run

_DIRECTIONS = {"Up": -1j, "Down": 1j, "Left": -1, "Right": 1}

State = tuple[complex, frozenset[complex]]  # The player and the boxes.


def can_be_won(board: Sequence[str], after: str | None = None) -> bool:
    """By visiting every position that can be reached, perhaps after a first move."""
    return _search(tuple(board), after)


@cache
def _search(board: tuple[str, ...], first_move: str | None) -> bool:
    cells = {complex(c, r): symbol for r, row in enumerate(board) for c, symbol in enumerate(row)}

    def holding(symbols: str) -> frozenset[complex]:
        return frozenset(cell for cell, symbol in cells.items() if symbol in symbols)

    def moved(state: State, step: complex) -> State:
        (player, boxes), ahead = state, state[0] + step
        if ahead in walls or (ahead in boxes and ahead + step in walls | boxes):
            return player, boxes
        return ahead, frozenset(box + step if box == ahead else box for box in boxes)

    walls, [player] = holding("#"), holding("PS")
    start = player, holding("X√")
    waiting = [moved(start, _DIRECTIONS[first_move]) if first_move else start]
    visited = set(waiting)
    while waiting:
        state = waiting.pop()
        fresh = {moved(state, step) for step in _DIRECTIONS.values()} - visited
        visited |= fresh
        waiting += fresh
    return any(boxes == holding("O√S") for _, boxes in visited)


def check_causes(run: Run) -> None:
    for kind, files in run.files.items():
        causes, disagreements = Counter[str](), 0
        for outline, rows in (episode for path in files.values() for episode in episodes_in(path)):
            if outline.cause:
                causes[outline.cause] += 1
                found = outline.cause_turn if outline.cause.startswith("deadlock") else None
                disagreements += found != _fatal_turn(rows)
        explained = 1 - causes[TURN_LIMIT] / causes.total()
        print(f"{kind}: {causes.total()} lost, {explained:.1%} with a cause other than the limit")
        print(f"  {dict(causes.most_common())}")
        print(f"  the independent search disagrees on {disagreements}")


def _fatal_turn(rows: Sequence[Row]) -> int | None:
    dead = (row for row in rows if not can_be_won(row["info"]["board"], row["action"]))
    return next((row["turn"] for row in dead), None)


def check_replay(run: Run, count: int) -> None:
    last = max(run.files["evaluation"].items())[1]
    lost = [outline for outline, _ in episodes_in(last) if outline.cause][:count]
    gains, seconds = dict[Outline, float](), list[float]()
    for outline in lost:
        with contextlib.redirect_stdout(printed := io.StringIO()):
            found = at.replay(run.folder, outline.id, "cluster=inline", "replay.correct_map=true")
        seconds += map(float, re.findall(r"It took ([\d.]+) s", printed.getvalue()))
        if found.change and found.change.difference is not None:
            gains[outline] = found.change.difference
    print(f"a replay takes {statistics.median(seconds):.1f} s, and at most {max(seconds):.1f} s")
    _say_gain("all lost episodes", {outline: gains.get(outline, 0.0) for outline in lost})
    _say_gain("those with a wrong map", gains)
    for cause in dict.fromkeys(outline.cause for outline in gains):
        _say_gain(f"  {cause}", {one: gain for one, gain in gains.items() if one.cause == cause})


def _say_gain(title: str, gains: dict[Outline, float]) -> None:
    """The interval is over layouts, since the episodes of one layout are much alike."""
    pairs = [(str(outline.problem), 100 * gain) for outline, gain in gains.items()]
    if not pairs:
        return
    span, mean = mean_score(pairs), statistics.fmean(gain for _, gain in pairs)
    interval = f" [{span.low:+.1f}, {span.high:+.1f}]" if span else ""
    print(f"{title}: {len(pairs)} on {len(dict(pairs))} layouts, {mean:+.1f} points{interval}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks failures and replay on a default run.")
    parser.add_argument("run", type=Path)
    parser.add_argument("--episodes", type=int, default=50, help="lost ones to replay")
    options = parser.parse_args()
    check_causes(run := Run.read(options.run))
    check_replay(run, options.episodes)


if __name__ == "__main__":
    main()
