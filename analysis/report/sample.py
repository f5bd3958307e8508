"""The steps and the episodes that fit into the offline report."""

import random
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from analysis.outlines import Outline
from analysis.reader import Row, read_rows
from analysis.replays import read_replays
from analysis.report.episode import episode_record
from analysis.report.steps import Step, read_step
from analysis.runs import Run

_BYTES_PER_TURN = 400  # The size of a turn apart from its texts.
_PEAKS = ("train/kl", "train/kl_max", "train/entropy")


@dataclass(frozen=True)
class Sample:
    steps: list[Step]
    episodes: list[dict[str, Any]]
    episodes_read: int


@dataclass
class _File:
    path: Path
    step: Step
    outlines: list[Outline]
    sizes: Counter[str]
    chosen: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, kind: str, step: int, path: Path) -> "_File":
        sizes = Counter[str]()

        def measure(rows: Sequence[Row]) -> None:
            texts = sum(len(row.get("input") or "") + len(row["output"]) for row in rows)
            sizes[str(rows[0]["episode_id"])] += texts + _BYTES_PER_TURN * len(rows)

        return cls(path, *read_step(kind, step, path, measure), sizes)

    def by_start(self) -> dict[tuple[int, Hashable], Outline]:
        """The outlines by repeat number and problem, a key that matches across evaluations.

        Each evaluation runs the same problems in the same order, some of them several times.
        """
        met, found = Counter[Hashable](), dict[tuple[int, Hashable], Outline]()
        for outline in self.outlines:
            problem = outline.task, outline.problem or outline.id
            found[met[problem], problem] = outline
            met[problem] += 1
        return found


def read_sample(run: Run, max_steps: int, max_bytes: float) -> Sample:
    replays = read_replays(run.folder)
    files = [_File.read(*place) for place in _places(run, max_steps, replays)]
    room = max_bytes / len(files)
    held_out = [file for file in files if file.step.kind == "evaluation"]
    for together in filter(None, [held_out, *([f] for f in files if f.step.kind != "evaluation")]):
        _choose(together, room * len(together), replays)
    episodes = [record for file in files for record in _records(file, replays)]
    return Sample([file.step for file in files], episodes, sum(len(f.outlines) for f in files))


def _places(
    run: Run, max_steps: int, replays: Mapping[str, list[Row]]
) -> Iterator[tuple[str, int, Path]]:
    """Evenly spaced steps of each kind, the peaks of the curves, and those that were replayed."""
    for kind, files in run.files.items():
        steps, count = list(files), min(max_steps, len(files))
        wanted = {steps[-1 - round(n * (len(steps) - 1) / max(1, count - 1))] for n in range(count)}
        for series in filter(None, map(run.series, _PEAKS if kind == "training" else ())):
            wanted.add(max(series, key=series.__getitem__))
        wanted |= {r["step"] for own in replays.values() for r in own if r["kind"] == kind}
        yield from ((kind, step, files[step]) for step in sorted(wanted & files.keys()))


def _choose(files: Sequence[_File], room: float, replayed: Collection[str]) -> None:
    """Chooses the same problems from each file, so that they can be shown side by side.

    First come the replayed episodes, then the last file's extremes, and then one episode of each
    problem before a second of any. Replayed episodes are always chosen, and so is one other.
    """
    tables = [file.by_start() for file in files]
    last, starts = tables[-1], list(dict.fromkeys(start for table in tables for start in table))
    others = sorted(random.Random(0).sample(starts, len(starts)), key=lambda start: start[0])
    kl = {start: one.kl for start, one in last.items() if one.kl is not None}
    scores = {start: one.score for start, one in last.items() if one.score is not None}
    by_score, by_kl = (sorted(values, key=values.__getitem__) for values in (scores, kl))
    needed = [start for table in tables for start, one in table.items() if one.id in replayed]
    order = dict.fromkeys([*needed, *by_kl[-1:], *by_score[:1], *by_score[-1:], *others])
    for rank, start in enumerate(order):
        found = [(f, t[start].id) for f, t in zip(files, tables, strict=True) if start in t]
        room -= sum(file.sizes[name] for file, name in found)
        if room < 0 and rank > len(set(needed)):
            break
        for file, name in found:
            file.chosen.add(name)


def _records(file: _File, replays: Mapping[str, list[Row]]) -> Iterator[dict[str, Any]]:
    turns: dict[str, list[Row]] = {name: [] for name in file.chosen}
    for _, row in read_rows(file.path):
        turns.get(str(row["episode_id"]), []).append(row)
    for outline in (outline for outline in file.outlines if outline.id in turns):
        rows = sorted(turns[outline.id], key=lambda row: row["turn"])
        place = {"kind": file.step.kind, "step": file.step.step}
        yield {"outline": place | vars(outline), **episode_record(rows, replays)}
