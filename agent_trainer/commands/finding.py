"""Which stored run a command means. The hash in a folder's name only names a new folder."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent_trainer import console
from agent_trainer.config import identity
from agent_trainer.config.command import Command
from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError
from agent_trainer.store.origin import Origin
from agent_trainer.store.run_folder import RunFolder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    """A run's folder, which may not exist yet, and the config to run under."""

    config: Config
    folder: RunFolder
    signature: dict[str, Any] | None = None  # The command's signature, for the run to store.
    note: str | None = None  # Why the config or the folder is not the one that was asked for.

    def announce(self) -> None:
        if self.note:
            _log.warning("%s", self.note)

    def record(self, inputs: dict[str, str]) -> None:
        """Stores the config, the command and the digests of its files. Call it under the lock."""
        config, origin = self.config.model_dump(mode="json"), Origin()
        # A command that left no result here has no claim on the folder.
        if (stored := self.folder.read_config()) and self.folder.has_results():
            origin = Origin.read(self.folder)
            if not stored["run"]["dir"]:  # Commands without `run.dir` must still find this run.
                config["run"]["dir"] = None
        commands = list(origin.commands)
        if self.signature and self.signature not in commands:
            commands.append(self.signature)
        replace(origin, commands=commands, inputs=inputs).write(self.folder)
        self.folder.write_config(config)

    def warn_of_changed_inputs(self, inputs: dict[str, str]) -> None:
        if changed := Origin.read(self.folder).changed_inputs(inputs):
            _log.warning(
                "%s changed after this run's earlier steps, and any further steps use what is "
                "there now. To start again, choose another %s",
                " and ".join(changed),
                _key_that_names_the_folder(self.config),
            )


@dataclass(frozen=True)
class _Stored:
    folder: RunFolder
    config: dict[str, Any]
    origin: Origin


def find_training(config: Config, command: Command | None) -> Found:
    """Finds the training run that has these settings, or names a new folder, in any mode."""
    named = identity.new_folder(config)
    others = [] if config.run.dir else named.parent.glob("*")
    search = Search(config, command, "train")
    found = search.among(named, others)
    if found is not None:
        return found
    signature = search.signature
    stored = RunFolder(named).read_config()
    if stored is None or stored["mode"] != "train":
        return Found(config, RunFolder(named), signature)
    old, new = identity.training_settings(stored), identity.training_settings(config)
    if identity.other_differences(old, new):
        return Found(config, RunFolder(named), signature)  # `find_start` reports what differs.
    beside = named.with_name(f"{named.name}-{identity.digest(new)}")
    note = (
        f"{console.shown(named)} was trained with other rows or functions, so this run has the "
        f"folder {beside.name} beside it. To go on with the first, pass resume=True"
    )
    return Found(config, RunFolder(beside), signature, note)


@dataclass(frozen=True)
class Search:
    config: Config
    command: Command | None
    mode: str
    # Fills in what the command leaves open, such as which checkpoint is evaluated.
    settle: Callable[[Config], Config] = lambda config: config

    @property
    def signature(self) -> dict[str, Any] | None:
        """The command's signature. An evaluation has none, so a changed preset runs it again."""
        if self.command is None or self.mode == "eval":
            return None
        model = {} if self.mode == "train" else {"model": self.config.model.path}
        return self.command.signature(self.mode) | model

    def among(self, named: Path, others: Iterable[Path]) -> Found | None:
        """Finds the stored run among these folders, or returns None.

        It matches by the command, then by what the command meant in the first release, then by the
        settings. Under `resume`, it lastly ignores changes in the objects passed from Python.
        """
        runs = sorted(self._read(named, others), key=lambda run: not self._has_these_objects(run))
        resume = bool(self.command and self.command.resume)
        wanted, signature = self._settings(self.config), self.signature
        for run in runs:
            made_it = signature in run.origin.commands and run.folder.has_results()
            if made_it and (resume or self._has_these_objects(run)):
                return self._adopting(run, "the presets have changed since this command made it")
        if first_runs := [run for run in runs if run.origin.first_release]:
            meant = self._first_release_settings()
            for run in first_runs if meant else ():
                if not identity.differences(self._settings(run.config), meant):
                    return self._adopting(run, "the first release had other presets")
        for run in runs:
            if not identity.differences(self._settings(run.config), wanted):
                return Found(self.config, run.folder, signature)
        for run in runs if resume else ():
            if not identity.other_differences(self._settings(run.config), wanted):
                return Found(self.config, run.folder, signature)
        return None

    def _read(self, named: Path, others: Iterable[Path]) -> Iterator[_Stored]:
        """Yields the stored runs of this mode: the named folder, then the most recently used."""
        for path in dict.fromkeys([named, *sorted(others, key=_last_used, reverse=True)]):
            folder = RunFolder(path)
            try:
                stored = folder.read_config()
                if (
                    stored
                    and stored["mode"] == self.mode
                    and (path == named or self._is_kin(stored))
                ):
                    yield _Stored(folder, stored, Origin.read(folder))
            except (UserError, OSError):  # Damage to another run must not stop this one.
                if path == named:
                    raise

    def _is_kin(self, stored: Mapping[str, Any]) -> bool:
        """Whether a stored run has the same `run.name`, and agrees on whether `run.dir` is set."""
        run = stored.get("run") or {}
        return run.get("name") == self.config.run.name and bool(run.get("dir")) == bool(
            self.config.run.dir
        )

    def _settings(self, config: Config | Mapping[str, Any]) -> dict[str, Any]:
        return (
            identity.training_settings if self.mode == "train" else identity.evaluation_settings
        )(config)

    def _has_these_objects(self, run: _Stored) -> bool:
        old, new = (identity.objects_in(self._settings(one)) for one in (run.config, self.config))
        return old == new

    def _first_release_settings(self) -> dict[str, Any]:
        if self.command and not self.command.objects:
            with suppress(UserError):  # That release would have refused this command.
                return self._settings(self.settle(self.command.first_release_config()))
        return {}

    def _adopting(self, run: _Stored, cause: str) -> Found:
        old, new = self._settings(run.config), self._settings(self.config)
        if not (changes := identity.other_differences(old, new)):
            return Found(self.config, run.folder, self.signature)
        note = (
            f"{console.shown(run.folder.path)} keeps the settings that it stored, though {cause} "
            f"({changes}). For a run under the new ones, choose another "
            f"{_key_that_names_the_folder(self.config)}"
        )
        config = identity.with_stored_settings(self.config, run.config, self.mode)
        return Found(config, run.folder, self.signature, note)


def _key_that_names_the_folder(config: Config) -> str:
    return "run.dir" if config.run.dir else "run.name"


def _last_used(path: Path) -> float:
    with suppress(OSError):
        return (path / "config.yaml").stat().st_mtime
    return 0.0
