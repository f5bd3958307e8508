"""The run folder: one writer at a time, and always in a state that can be resumed."""

import errno
import fcntl
import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from agent_trainer.errors import UserError
from agent_trainer.store.adapters import BASE_FOLDER
from agent_trainer.store.atomic import Staging, explaining

FORMAT_VERSION = 1
JOURNAL_FOLDER = "journal"
EVALUATION_JOURNAL = f"{JOURNAL_FOLDER}/eval"
_SET_ASIDE = "set_aside"
_OURS = (
    "config.yaml",
    "metrics.jsonl",
    "traj",
    "eval",
    "checkpoints",
    "reference",
    BASE_FOLDER,
    JOURNAL_FOLDER,
    _SET_ASIDE,
    "progress.jsonl",
    "trained_rows.json",
    "collection.json",
    "bank.jsonl",
    "winners.jsonl",
    "candidates.jsonl",
    "log.jsonl",
    "finished_ids.txt",
    "report.html",
    "profile",
)

_claims: dict[Path, object] = {}
_log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging = Staging(path / ".staging")
        self.reference = path / "reference"
        self.base = path / BASE_FOLDER  # The weights beneath an adapter, if the run has a copy.
        self.progress = path / "progress.jsonl"
        self.report = path / "report.html"
        self.profile = path / "profile"
        self._metrics = path / "metrics.jsonl"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder within the block. The kernel frees the lock however the process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._claimed_in_this_process(), (self.path / ".lock").open("a") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise self._in_use() from None
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
                _log.warning("%s cannot be locked: see that no other run uses it", self.path)
            self._refuse_foreign_files()
            self.staging.clear()
            try:
                yield
            finally:
                self.staging.clear()

    def read_config(self) -> dict[str, Any] | None:
        """The run's stored config, or None if this is not the folder of a run."""
        path = self.path / "config.yaml"
        try:
            stored = yaml.safe_load(path.read_bytes()) if path.is_file() else None
        except yaml.YAMLError:
            return None
        if not isinstance(stored, dict) or "mode" not in stored:
            return None
        if not isinstance(version := stored.pop("format_version", None), int):
            return None
        if version > FORMAT_VERSION:
            raise UserError(f"{self.path} has the newer format {version}: upgrade agent-trainer")
        return stored

    def holds_training(self) -> bool:
        return (self.read_config() or {}).get("mode") == "train"

    def runs_within(self) -> list["RunFolder"]:
        """The training runs in its subfolders, where a sweep puts them."""
        folders = (RunFolder(file.parent) for file in sorted(self.path.glob("*/config.yaml")))
        return [folder for folder in folders if folder.holds_training()]

    def has_results(self) -> bool:
        """Whether the folder has a checkpoint, a row of metrics or a finished episode."""
        has_checkpoint = any(self.path.glob("checkpoints/*/state.json"))
        has_episodes = self.progress.exists() and self.progress.stat().st_size > 0
        return has_checkpoint or has_episodes or bool(self.read_metrics())

    def write_config(self, config: Mapping[str, Any]) -> None:
        text = yaml.safe_dump(
            {"format_version": FORMAT_VERSION, **config}, sort_keys=False, allow_unicode=True
        )
        self.staging.write(self.path / "config.yaml", [text])

    def write_turns(self, kind: str, step: int, lines: Iterable[str]) -> None:
        self.staging.write(self.path / kind / f"{step}.jsonl", lines)

    def write_bank(self, lines: list[str]) -> None:
        if lines:
            self.staging.write(self.path / "bank.jsonl", lines)

    def turn_files(self, kind: str) -> dict[int, Path]:
        """The `<step>.jsonl` files of a subfolder, such as `traj` or `eval`, by step."""
        files = (self.path / kind).glob("*.jsonl")
        return {int(file.stem): file for file in files if file.stem.isdecimal()}

    def read_turns(self, kind: str, step: int) -> list[str]:
        path = self.path / kind / f"{step}.jsonl"
        return (
            [line.decode() for line in path.read_bytes().splitlines(True)] if path.exists() else []
        )

    def append_metrics(self, metrics: Mapping[str, Any]) -> None:
        with explaining(self._metrics), self._metrics.open("a") as file:
            file.write(
                json.dumps({**metrics, "format_version": FORMAT_VERSION}, allow_nan=False) + "\n"
            )
            file.flush()
            os.fsync(file.fileno())

    def amend_metrics(self, metrics: Mapping[str, Any]) -> None:
        """Adds metrics to their step's row, for what is measured after the row was written."""
        rows = {row["step"]: row for row in self.read_metrics()}
        rows[metrics["step"]] = {
            **rows.get(metrics["step"], {}),
            **metrics,
            "format_version": FORMAT_VERSION,
        }
        self.staging.write(self._metrics, (json.dumps(rows[step]) + "\n" for step in sorted(rows)))

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`.

        A last line with no newline is ignored: a kill cut it short, and its step has no checkpoint.
        """
        lines = self._metrics.read_bytes().split(b"\n")[:-1] if self._metrics.exists() else []
        try:
            return [json.loads(line) for line in lines if line.strip()]
        except ValueError as error:
            raise UserError(
                f"{self._metrics} has a line that is not JSON: mend or remove it"
            ) from error

    def rewind(self, step: int) -> Path | None:
        """Sets aside the records of later steps, which are about to be run again.

        Returns the folder that now holds them, if there were any.
        """
        numbers = (n for n in itertools.count(1) if not (self.path / _SET_ASIDE / str(n)).exists())
        aside, rows = self.path / _SET_ASIDE / str(next(numbers)), self.read_metrics()
        for kind in ("traj", "eval", EVALUATION_JOURNAL):
            for its_step, path in self.turn_files(kind).items():
                if its_step > step:
                    (aside / kind).mkdir(parents=True, exist_ok=True)
                    path.rename(aside / kind / path.name)
        if later := [json.dumps(row) + "\n" for row in rows if row["step"] > step]:
            aside.mkdir(parents=True, exist_ok=True)
            self.staging.write(aside / self._metrics.name, later)
        self.staging.write(self._metrics, (json.dumps(r) + "\n" for r in rows if r["step"] <= step))
        return aside if aside.exists() else None

    @contextmanager
    def _claimed_in_this_process(self) -> Iterator[None]:
        """Keeps other threads out of the folder, as the kernel's lock cannot tell them apart."""
        if _claims.setdefault(self.path, claim := object()) is not claim:
            raise self._in_use()
        try:
            yield
        finally:
            del _claims[self.path]

    def _in_use(self) -> UserError:
        return UserError(
            f"another run is using {self.path}: wait for it, or choose another run.dir"
        )

    def _refuse_foreign_files(self) -> None:
        clashes = [name for name in _OURS if (self.path / name).exists()]
        if clashes and self.read_config() is None:
            raise UserError(
                f"{self.path} holds {clashes[0]} but is not a run folder: choose another run.dir"
            )
