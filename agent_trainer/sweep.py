"""`--multirun`: one command for each combination of swept values, each with a folder of its own."""

import itertools
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from agent_trainer.config.command import Command
from agent_trainer.config.identity import new_folder, other_differences, training_settings
from agent_trainer.config.overrides import quoted
from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError, one_line
from agent_trainer.store.run_folder import RunFolder

_log = logging.getLogger(__name__)


def load_sweep(arguments: Sequence[str], config_dir: str | None = None) -> list[Command]:
    """Expands a sweep into commands, and validates them all before the first one runs."""
    choices = [_choices(argument) for argument in arguments]
    commands = [Command(combination, config_dir) for combination in itertools.product(*choices)]
    configs = [command.config() for command in commands]
    folders = [new_folder(config) for config in configs]
    for index, (command, config, folder) in enumerate(zip(commands, configs, folders, strict=True)):
        swept = (c for c, all_ in zip(command.overrides, choices, strict=True) if all_[1:])
        label = re.sub(r"[^\w.,=-]+", "_", ",".join(choice.lstrip("+") for choice in swept))
        place = None if config.trains or not config.run.dir else _trained(config, folder, label)
        # An evaluation finds a folder of its own beside the run that it evaluates.
        beside = not config.trains and (RunFolder(folder).holds_training() or not config.run.dir)
        if place is None and folders.count(folder) > 1 and not beside:
            place = folder / label if config.run.dir else _labelled(command, folder, label)
        if place:
            commands[index] = replace(
                command, overrides=(*command.overrides, f"run.dir={quoted(str(place))}")
            )
    return commands


def _trained(config: Config, folder: Path, label: str) -> Path | None:
    """The run that an earlier sweep left in `folder`, under this label or with these settings."""
    runs = RunFolder(folder).runs_within()
    if any(run.path.name == label for run in runs):
        return folder / label
    for run in runs:
        stored = training_settings(run.read_config() or {})
        if not other_differences(stored, training_settings(config)):
            return run.path
    if runs and not RunFolder(folder).holds_training():
        _log.warning("no run in %s has these settings, so none of its checkpoints is used", folder)
    return None


def _labelled(command: Command, folder: Path, label: str) -> Path:
    """The folder with the sweep's label added, or the one that the first release made, if any.

    That release had other presets, so its folder has another hash.
    """
    with suppress(UserError):  # That release would have refused this command.
        if (earlier := Path(f"{new_folder(command.first_release_config())}-{label}")).is_dir():
            return earlier
    return Path(f"{folder}-{label}")


def _choices(argument: str) -> list[str]:
    key, _, value = argument.partition("=")
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}")
    except HydraException:  # Text that Hydra's grammar does not cover is one value.
        return [argument]
    if not parsed.is_sweep_override():
        return [argument]
    try:
        return [f"{key}={choice}" for choice in parsed.sweep_string_iterator()]
    except HydraException as error:
        raise UserError(f"cannot sweep {argument} ({one_line(error)}): list the values") from error
