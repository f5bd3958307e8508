"""The part of a run that a report reads, and the episodes that it shows."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.episodes import gather
from analysis.maps import Reading, readings
from analysis.runs import Run
from analysis.summary import Summary, Tally

_EPISODE_FIELDS = (
    "task",
    "problem_id",
    "score",
    "success",
    "kept",
    "end_reason",
    "error",
    "outcome",
)
_TURN_FIELDS = (
    *("turn", "input", "parent_turn", "output", "action", "reward", "reward_breakdown"),
    *("finish_reason", "weight_version", "advantage", "kl"),
)
_BYTES_PER_TURN = 400  # Beside its texts.


@dataclass
class Outline:
    """What is kept of every episode."""

    score: float | None
    success: bool | None
    kl: float | None = None  # The largest of its turns'.
    size: int = 0
    maps: int = 0
    exact_maps: int = 0

    def add(self, turn: Reading) -> None:
        row = turn.row
        if row.get("kl") is not None:
            self.kl = max(row["kl"], self.kl or 0)
        self.size += len(row.get("input") or "") + len(row["output"]) + _BYTES_PER_TURN
        self.maps += turn.truth is not None
        self.exact_maps += turn.verdicts.get("exact", {}).get("map", False)


@dataclass(frozen=True)
class Step:
    kind: str
    summary: Summary
    outlines: list[Outline]
    shown: list[dict[str, Any]]


def read_steps(run: Run, max_steps: int, max_bytes: float) -> list[Step]:
    """Evenly spaced steps of each kind, and the one with the highest KL."""
    kl = run.series("train/kl_max")
    chosen = []
    for kind, files in run.files.items():
        steps, count = list(files), min(max_steps, len(files))
        wanted = {steps[-1 - round(n * (len(steps) - 1) / max(1, count - 1))] for n in range(count)}
        if kind == "training" and kl:
            wanted |= {max(kl, key=kl.__getitem__)} & files.keys()
        chosen += [(kind, step, files[step]) for step in sorted(wanted)]
    return [_read(kind, step, path, max_bytes / len(chosen)) for kind, step, path in chosen]


def _read(kind: str, step: int, path: Path, room: float) -> Step:
    tally, outlines = Tally(), dict[str | int, Outline]()
    for turn in readings(path):
        row = turn.row
        tally.add(turn)
        outline = Outline(row.get("score"), row.get("success"))
        outlines.setdefault(row["episode_id"], outline).add(turn)
    shown = gather(path, _choose(outlines, room).__contains__)
    records = [_record(kind, step, turns, outlines[turns[0].row["episode_id"]]) for turns in shown]
    return Step(kind, tally.summary(step), list(outlines.values()), records)


def _choose(outlines: dict[str | int, Outline], room: float) -> set[str | int]:
    """The highest KL, the worst and the best score, then others at random. One at least."""
    ids = random.Random(0).sample(list(outlines), len(outlines))
    kl = {name: own.kl for name, own in outlines.items() if own.kl is not None}
    scores = {name: own.score for name, own in outlines.items() if own.score is not None}
    by_score = sorted(scores, key=scores.__getitem__)
    chosen: set[str | int] = set()
    for name in dict.fromkeys(
        [*sorted(kl, key=kl.__getitem__)[-1:], *by_score[:1], *by_score[-1:], *ids]
    ):
        if (room := room - outlines[name].size) < 0 and chosen:
            break
        chosen.add(name)
    return chosen


def _record(kind: str, step: int, turns: list[Reading], outline: Outline) -> dict[str, Any]:
    row = turns[0].row
    record = {"kind": kind, "step": step, "id": row["episode_id"], "kl": outline.kl}
    return (
        record
        | {name: row.get(name) for name in _EPISODE_FIELDS}
        | {"turns": list(map(_turn, turns))}
    )


def _turn(turn: Reading) -> dict[str, Any]:
    record = {name: turn.row[name] for name in _TURN_FIELDS if turn.row.get(name) is not None}
    if turn.written:
        record |= {"map": turn.written, "wrong": sorted(turn.wrong_cells)}
    if truth := turn.truth:
        view = [
            "".join(symbol if (r, c) in truth.in_view else " " for c, symbol in enumerate(line))
            for r, line in enumerate(truth.board)
        ]
        return record | {"board": truth.board, "view": view}
    info = turn.row.get("info")
    return record | ({"info": json.dumps(info, ensure_ascii=False)[:2000]} if info else {})
