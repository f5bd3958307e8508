"""A run folder's settings and metrics. A bare folder of trajectories has neither."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from analysis.reader import (
    FORMAT_VERSION,
    CutShortError,
    InputError,
    Row,
    episode_rows,
    parse_object,
    read_lines,
    step_files,
)

_MAX_CONFIG_BYTES = 2**22


@dataclass(frozen=True)
class LeftOut:
    """How many errored episodes a success rate omits, and the rate if all were lost, or won."""

    failed: int
    least: float
    most: float

    @classmethod
    def of(cls, solved: float, played: int, failed: int) -> "LeftOut":
        return cls(failed, solved / (played + failed), (solved + failed) / (played + failed))

    def __str__(self) -> str:
        span = f"{self.least:.1%} to {self.most:.1%}"
        return f"without {self.failed} failed episode(s); {span} with them"


@dataclass(frozen=True)
class StepFile:
    kind: str  # `training` or `evaluation`.
    step: int
    path: Path


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: dict[str, Any]  # By dotted key.
    metrics: list[Row]
    files: dict[str, dict[int, Path]]  # Under `training` and `evaluation`, by step.

    @classmethod
    def read(cls, path: Path, may_be_empty: bool = False) -> "Run":
        """Reads a folder. With `may_be_empty`, one of our runs may have no episodes yet."""
        folders = {"training": path / "traj", "evaluation": path / "eval"}
        files = {k: step_files(f) for k, f in folders.items() if any(f.glob("[0-9]*.jsonl*"))}
        kind = "evaluation" if path.resolve().name == "eval" else "training"
        settings = read_settings(path)
        if not (files or (settings and may_be_empty)):
            files = {kind: step_files(path)}
        return cls(path, settings, _read_metrics(path / "metrics.jsonl"), files)

    def newest_first(self) -> list[StepFile]:
        """The trajectory files. At one step, evaluation comes before training."""
        files = (
            StepFile(kind, step, path)
            for kind, own in self.files.items()
            for step, path in own.items()
        )
        return sorted(files, key=lambda file: (-file.step, file.kind))

    def find_episode(self, episode: str) -> tuple[StepFile, list[Row]]:
        """The newest file that has this episode, and the episode's turns."""
        for file in self.newest_first():
            if rows := episode_rows(file.path, episode):
                return file, rows
        raise InputError(
            f"{self.folder} has no episode {episode}: take an id from its report, or from "
            "`agent-analysis failures`"
        )

    def series(self, name: str) -> dict[int, float]:
        return {r["step"]: r[name] for r in self.metrics if isinstance(r.get(name), int | float)}

    def left_out(self, success: str) -> dict[int, LeftOut]:
        """For a metric such as `eval/success`, the steps at which some of its episodes failed."""
        prefix, found = success.removesuffix("success"), {}
        for row in self.metrics:
            if not (failed := row.get(f"{prefix}failed_episodes")) or row.get(success) is None:
                continue
            if row.get(f"{success}_min") is not None:
                found[row["step"]] = LeftOut(failed, row[f"{success}_min"], row[f"{success}_max"])
            elif played := row.get(f"{prefix}episodes"):  # The first release stored no range.
                found[row["step"]] = LeftOut.of(row[success] * played, played, failed)
        return found

    @property
    def tasks(self) -> list[str]:
        """The names of a mix's tasks, and of a task's parts, such as a challenger's two roles."""
        found = (re.fullmatch(r"(?:train|eval)/(.+)/episodes", n) for r in self.metrics for n in r)
        return list(dict.fromkeys(match[1] for match in found if match))


def read_settings(folder: Path) -> dict[str, Any]:
    """A run's stored settings by dotted key. Empty if the folder is not one of our runs."""
    path = folder / "config.yaml"
    if not path.is_file():
        return {}
    if path.stat().st_size > _MAX_CONFIG_BYTES:
        raise InputError(f"{path} has over {_MAX_CONFIG_BYTES:,} bytes: restore the run's own")
    try:
        stored = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not YAML: restore the run's own") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
        return {}
    if (version := stored.pop("format_version")) > FORMAT_VERSION:
        raise InputError(f"{folder} has the newer format {version}: upgrade agent-trainer")
    return _flat(stored)


def _flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= (
            _flat(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else {f"{prefix}{key}": value}
        )
    return flat


def _read_metrics(path: Path) -> list[Row]:
    rows = []
    for place, line in read_lines(path) if path.is_file() else ():
        try:
            rows.append(parse_object(line, place))
        except CutShortError:  # By a kill or a full disk. The run repeats that step.
            print(f"warning: {place} is cut short, and is left out", file=sys.stderr)
            continue
        if not isinstance(rows[-1].get("step"), int):
            raise InputError(f"{place} has no step: mend or remove that line")
    return rows
