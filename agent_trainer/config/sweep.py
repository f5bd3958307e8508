"""`--multirun`: one config for each combination of swept values, each with a folder of its own."""

import itertools
import re
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from agent_trainer.config.compose import load_config
from agent_trainer.config.identity import training_folder
from agent_trainer.errors import UserError, one_line
from agent_trainer.schema import Config
from agent_trainer.store.run_folder import RunFolder


def load_sweep(arguments: Sequence[str], config_dir: str | None = None) -> list[Config]:
    """All are validated here, so that a mistake in the last does not wait for the first to run."""
    choices = [_choices(argument) for argument in arguments]
    combinations = list(itertools.product(*choices))
    configs = [load_config(combination, config_dir) for combination in combinations]
    folders = [training_folder(config) for config in configs]
    for index, (config, folder) in enumerate(zip(configs, folders, strict=True)):
        # An evaluation finds a folder of its own beside the run that it evaluates.
        is_run = RunFolder(folder).holds_training()
        beside = not config.trains and (is_run or not config.run.dir)
        if folders.count(folder) > 1 and not beside:
            swept = (c for c, all_ in zip(combinations[index], choices, strict=True) if all_[1:])
            label = re.sub(r"[^\w.,=-]+", "_", ",".join(choice.lstrip("+") for choice in swept))
            own = str(folder / label) if config.run.dir else f"{folder}-{label}"
            run = config.run.model_copy(update={"dir": own})
            configs[index] = config.model_copy(update={"run": run})
    return configs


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
