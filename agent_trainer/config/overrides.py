"""One `key=value` argument as Hydra takes it, and messages about keys that do not validate."""

import json
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from agent_trainer.config.identity import section_in
from agent_trainer.config.recipe import installed_recipes
from agent_trainer.config.schema import Config, DatasetConfig, TaskConfig
from agent_trainer.errors import UserError, nearest

# A wheel holds the YAML files inside the package; a checkout has them beside it.
_PACKAGED = Path(__file__).parents[1] / "_config"
CONFIG_DIR = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "config"

_OPEN_PREFIXES = ("env.", "tasks.", "model.template_args.")  # These are checked later.
_SECTION_PRESETS = {
    "algo.critic": "algo=ppo",
    "algo.gigpo": "algo=gigpo",
    "algo.teacher": "algo=distill",
    "model.tiny": "model=tiny",
    **{name: one.preset or f"experiment={name}" for name, one in installed_recipes().items()},
}


def declared_keys(section: Any = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key, sections included, with its type."""
    for name, field in section.model_fields.items():
        yield prefix + name, field.annotation
        if (kind := section_in(field.annotation)) and kind is not TaskConfig:
            yield from declared_keys(kind, f"{prefix}{name}.")


def env_keys() -> list[str]:
    """The keys that the built-in environments take."""
    files = (yaml.safe_load(file.read_bytes()) for file in (CONFIG_DIR / "env").glob("*.yaml"))
    return [f"env.{key}" for preset in files for key in preset.get("env", preset)]


def normalise(argument: str, groups: Mapping[str, list[str]]) -> str:
    """Make `key=`, `+key=` and `++key=` mean the same, and refuse a key that does not exist."""
    key, equals, value = argument.lstrip("+").partition("=")
    if not equals:
        raise UserError(f"{argument!r} is not an override: write key=value, as in run.steps=20")
    if key in groups:
        if value not in groups[key]:
            raise UserError(
                f"there is no {key}={value}. Choose from {', '.join(groups[key])}, "
                f"or give the folder that holds your {key}/ as --config-dir."
            )
        return f"{key}={value}"
    kinds = dict(declared_keys())
    if key not in kinds and not key.startswith(_OPEN_PREFIXES):
        raise UserError(f"unknown key {key}. {nearest(key, [*kinds, *groups, *env_keys()])}")
    is_text = _takes_text(kinds.get(key)) and not re.fullmatch(r"null|'.*'|\".*\"", value)
    return f"++{key}={quoted(value) if is_text or not _is_one_value(value) else value}"


def keys_of(overrides: Iterable[str]) -> list[str]:
    """The keys that the overrides set, in their order."""
    return [override.lstrip("+").partition("=")[0] for override in overrides]


def literal(value: Any) -> str:
    """A value as it is written in an override."""
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def explain(problem: Mapping[str, Any]) -> str:
    """One of pydantic's errors as a message that names the key and the fix."""
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return _explain_unknown(key)
    if problem["type"] == "value_error":
        return (f"in {key}, " if key.startswith("tasks.") else "") + str(problem["ctx"]["error"])
    # A key that is newer than the first release is filled in as null where it is missing.
    is_filled_in = problem["input"] is None and key.split(".")[0] in _SECTION_PRESETS
    if problem["type"] == "missing" or is_filled_in:
        sections = key.rpartition(".")[0], key.split(".")[0]
        owner = next(filter(None, map(_SECTION_PRESETS.get, sections)), None)
        return f"{key} is not set: " + (f"its section comes with {owner}" if owner else "set it")
    if problem["input"] in (None, "") and problem["type"].startswith("string_"):
        return f"{key} is not set: give it a value"
    return f"{key}={problem['input']!r} is not valid: it {problem['msg'].removeprefix('Input ')}"


def _explain_unknown(key: str) -> str:
    if key == "experiment":
        return "an experiment's file must start with the line '# @package _global_': add it"
    section = key.rpartition(".")[0]
    if section == "env" or section.endswith(".env_args"):  # Only a dataset's keys are checked here.
        return (
            f"unknown key {key}. {nearest(key, dict(declared_keys(DatasetConfig, f'{section}.')))}"
        )
    task = ".".join(key.split(".")[:2]) + "." if key.startswith("tasks.") else ""
    known = dict(declared_keys(TaskConfig if task else Config, task))
    if task and key.removeprefix(task) in dict(declared_keys()):
        return f"{key} cannot differ between tasks: set {key.removeprefix(task)}"
    if task and f"env.{key.removeprefix(task)}" in env_keys():
        known = {f"{task}env_args.{key.removeprefix(task)}": None}
    return f"unknown key {key}. {nearest(key, known)}"


def _takes_text(kind: Any) -> bool:
    if kind is str:
        return True
    return typing.get_origin(kind) not in (dict, list) and any(
        map(_takes_text, typing.get_args(kind))
    )


def _is_one_value(value: str) -> bool:
    try:
        return not OverridesParser.create().parse_override(f"key={value}").is_sweep_override()
    except HydraException:
        return False
