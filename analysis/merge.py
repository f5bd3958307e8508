"""`merge`: joins the `mode=collect` folders of several shards or machines into one."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from analysis.reader import FORMAT_VERSION, InputError, Row, parse_object, read_lines
from analysis.runs import read_settings

_NEEDS: dict[str, dict[str, Any]] = {
    "winners.jsonl": {"id": str | int, "gain": int | float, "messages": list},
    "candidates.jsonl": {"id": str | int, "run": str, "index": int},
    "log.jsonl": {"id": str | int},
}
_TURN: dict[str, Any] = {"episode_id": str | int, "group_id": str | int, "turn": int, "output": str}
_DECISIVE = ("run.seed", "run.steps", "env.", "tasks.", "model.path", "rollout.groups_per_step")
_IDS = "finished_ids.txt"


class Merger:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = list({folder.resolve(): folder for folder in folders}.values())
        self.conflicts: list[str] = []
        self.bad_lines: list[str] = []
        self.counts: dict[str, int] = defaultdict(int)
        for folder in self._folders:
            if not any((folder / name).exists() for name in (*_NEEDS, "traj", "collection.json")):
                raise InputError(f"{folder} holds no collection: give the folders of mode=collect")

    def write(self, out: Path) -> None:
        """Writes the merged folder, either completely or not at all."""
        if out.exists() and (out.is_file() or any(out.iterdir())):
            raise InputError(f"{out} is not empty: give a new folder as --out")
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            (draft := Path(scratch, "merged")).mkdir()
            self._write(draft, "winners.jsonl", self._winners())
            self._write(draft, "candidates.jsonl", self._candidates())
            self._write(draft, "log.jsonl", self._log())
            self._write(draft, _IDS, self._ids())
            names = {name for folder in self._folders for name in _steps(folder)}
            for name in sorted(names):
                self._write(draft, f"traj/{name}", self._turns(f"traj/{name}"))
            self._write(draft, "merge_report.txt", self.notes())
            draft.replace(out)

    def notes(self) -> list[str]:
        return [
            *self._gaps(),
            *(f"conflict: {text}" for text in self.conflicts),
            *(f"bad line: {text}" for text in self.bad_lines),
        ]

    def _gaps(self) -> Iterator[str]:
        """Notes on unfinished, missing or mismatched shards, which may leave problems out."""
        splits: dict[int, list[Row]] = defaultdict(list)
        for folder in self._folders:
            settings = read_settings(folder)
            splits[settings.get("collect.shards", 1)].append(settings)
            done, steps = len(_steps(folder)), settings.get("run.steps", 0)
            if done < steps:
                yield f"unfinished: {folder} has {done} of {steps} steps"
        for count, shards in splits.items():
            for shard in sorted({*range(count)} - {own.get("collect.shard", 0) for own in shards}):
                yield f"missing: shard {shard} of {count}"
            for key in sorted({key for own in shards for key in own if key.startswith(_DECISIVE)}):
                if count > 1 and len({repr(own.get(key)) for own in shards}) > 1:
                    yield f"mismatch: the shards differ in {key}"

    def _winners(self) -> list[Row]:
        return self._one_each(
            "winners.jsonl", lambda row: (str(row["id"]),), lambda row: row["gain"]
        )

    def _candidates(self) -> list[Row]:
        return self._one_each(
            "candidates.jsonl", lambda row: (str(row["id"]), row["run"], row["index"]), lambda _: 0
        )

    def _log(self) -> list[Row]:
        rows = [
            {"source": str(folder), **row}
            for folder in self._folders
            for _, row in self._rows(folder / "log.jsonl", _NEEDS["log.jsonl"])
        ]
        return sorted(rows, key=lambda row: str(row["id"]))

    def _ids(self) -> list[str]:
        files = [folder / _IDS for folder in self._folders if (folder / _IDS).exists()]
        return sorted({line.strip() for file in files for _, line in read_lines(file)})

    def _one_each(
        self, name: str, key: Callable[[Row], tuple[Hashable, ...]], merit: Callable[[Row], float]
    ) -> list[Row]:
        """Keeps one row for each key: that with the highest `merit`, or on a tie the first."""
        chosen: dict[Any, tuple[str, Row]] = {}
        for folder in self._folders:
            for place, row in self._rows(folder / name, _NEEDS[name]):
                other = chosen.setdefault(key(row), (place, row))
                if {**other[1], "run": ""} != {**row, "run": ""}:
                    lost, kept = sorted([(place, row), other], key=lambda one: merit(one[1]))
                    chosen[key(row)] = kept
                    self.conflicts.append(f"id {row['id']}: kept {kept[0]}, and not {lost[0]}")
        return [chosen[own][1] for own in sorted(chosen)]

    def _turns(self, name: str) -> list[Row]:
        """Merges a trajectory file. A copied group counts once, and a clashing id is renamed."""
        groups: dict[str, list[Row]] = {}
        for number, folder in enumerate(self._folders, 1):
            own = defaultdict(list)
            for _, row in self._rows(folder / name, _TURN):
                own[str(row["group_id"])].append(row)
            for group, rows in own.items():
                if groups.setdefault(group, rows) != rows:
                    new = f"{group}@{number}"
                    groups[new] = [_renamed(row, f"@{number}") for row in rows]
                    self.conflicts.append(f"group {group} of {folder / name} is kept as {new}")
        return [row for group in sorted(groups, key=_naturally) for row in groups[group]]

    def _rows(self, file: Path, needs: dict[str, Any]) -> Iterator[tuple[str, Row]]:
        file = file if file.exists() else file.with_name(f"{file.name}.gz")
        try:
            for place, line in read_lines(file) if file.exists() else ():
                try:
                    yield place, _checked(parse_object(line, place), place, needs)
                except InputError as error:
                    self.bad_lines.append(str(error))
        except InputError as error:
            self.bad_lines.append(str(error))

    def _write(self, folder: Path, name: str, rows: Iterable[Row | str]) -> None:
        lines = [f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows]
        if lines or name.startswith("traj"):
            (folder / name).parent.mkdir(exist_ok=True)
            with (folder / name).open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(lines)
        self.counts[name.partition("/")[0]] += len(lines)


def _renamed(row: Row, suffix: str) -> Row:
    names = ("group_id", "episode_id", "parent_id")
    return row | {name: f"{row[name]}{suffix}" for name in names if row.get(name) is not None}


def _steps(folder: Path) -> set[str]:
    names = (file.name.removesuffix(".gz") for file in folder.glob("traj/*"))
    return {name for name in names if name.endswith(".jsonl")}


def _checked(row: Row, place: str, needs: dict[str, Any]) -> Row:
    for name, kind in needs.items():
        if not isinstance(row.get(name), kind):
            raise InputError(f"{place} has no {name!r}, or one of the wrong type")
    return {"format_version": FORMAT_VERSION, **row}


def _naturally(name: str) -> list[tuple[int, str]]:
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]
