"""From command-line arguments to a validated config, through Hydra."""

import json
import re
import tempfile
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import pydantic
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from agent_trainer.config.consistency import check_consistency
from agent_trainer.errors import UserError, nearest, one_line
from agent_trainer.schema import Config, EpisodeConfig, TaskConfig, flatten
from agent_trainer.schema.kinds import Text

# A wheel holds the YAML files inside the package; a checkout has them beside it.
_PACKAGED = Path(__file__).parents[1] / "_config"
CONFIG_DIR = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "config"
_OPEN_PREFIXES = ("env.", "tasks.", "model.template_args.")  # These are checked later.
_SECTION_PRESETS = {
    "algo.critic": "algo=ppo",
    "algo.gigpo": "algo=gigpo",
    "model.tiny": "model=tiny",
    "challenger": "experiment=challenger",
    "skill": "experiment=skill",
}


def load_config(arguments: Sequence[str] = (), config_dir: str | None = None) -> Config:
    """`config_dir` holds further presets, in folders named after the groups."""
    if not config_dir:
        return _load(arguments, [CONFIG_DIR])
    from agent_trainer.config.own_presets import copy_presets  # Imports gymnasium.

    own = Path(config_dir).expanduser().resolve()
    with tempfile.TemporaryDirectory() as clean:
        copy_presets(own, presets(), CONFIG_DIR, Path(clean))
        try:
            return _load(arguments, [CONFIG_DIR, Path(clean), own])
        except UserError as error:
            raise UserError(str(error).replace(clean, str(own))) from error


def _load(arguments: Sequence[str], folders: list[Path]) -> Config:
    groups = presets(folders)
    overrides = [_normalise(argument, groups) for argument in arguments]
    search = f"hydra.searchpath=[{','.join(_quoted(f'file://{f}') for f in folders[1:])}]"
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            tree = _compose(overrides, search, groups["env"])
        config = Config.model_validate(tree)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"cannot compose the config: {one_line(error)[:300]}") from error
    except pydantic.ValidationError as error:
        # Tasks inherit from `rollout`, so a fault there shows in them too.
        first = min(error.errors(), key=lambda problem: problem["loc"][:1] == ("tasks",))
        raise UserError(_explain(first)) from error
    check_consistency(config)
    return config


def presets(folders: Sequence[Path] = (CONFIG_DIR,)) -> dict[str, list[str]]:
    """The options of each config group."""
    return {
        group.name: sorted({p.stem for f in folders for p in (f / group.name).glob("*.yaml")})
        for group in sorted(CONFIG_DIR.iterdir())
        if group.is_dir()
    }


def declared_keys(section: Any = Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key, sections included, with its type."""
    for name, field in section.model_fields.items():
        yield prefix + name, field.annotation
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if hasattr(kind, "model_fields") and kind is not TaskConfig:
                yield from declared_keys(kind, f"{prefix}{name}.")


def _compose(overrides: list[str], search: str, envs: list[str]) -> dict[str, Any]:
    preset = partial(_preset, search=search)
    # An algo that the command names goes in as overrides, or the experiment would undo it.
    named = [preset(override) for override in overrides if override.startswith("algo=")][-1:]
    recipe = [f"++{key}={_literal(value)}" for one in named for key, value in flatten(one).items()]
    composed = hydra.compose("config", [*recipe, *overrides, search], return_hydra_config=True)
    env = composed.hydra.runtime.choices.env
    keys = [str(key) for key in composed if key != "hydra"]
    tree: Any = OmegaConf.to_container(OmegaConf.masked_copy(composed, keys), resolve=True)
    if not isinstance(tree["tasks"] or {}, dict):
        raise UserError("tasks holds tasks by name, as in tasks.lake.env=frozen_lake")
    _check_removals(overrides, search)
    tasks = {name: task for name, task in (tree["tasks"] or {}).items() if task is not None}
    if not tasks:
        return tree | {"tasks": {}}
    commanded = any(re.match(r"(\+\+)?env[.=]", override) for override in overrides)
    if commanded or tree["env"] != preset(f"env={env}")["env"]:
        raise UserError(
            "env and env.* have no effect beside a mix"
            + ("" if commanded else ", and this experiment sets them. Start from another, and")
            + f"{':' * commanded} set tasks.<name>.env or tasks.<name>.env_args.*, "
            f"for a name among {', '.join(map(str, tasks))}"
        )
    filled = {
        name: _task(name, task, tree["rollout"], envs, preset) for name, task in tasks.items()
    }
    return tree | {"env": None, "tasks": filled}


def _check_removals(overrides: list[str], search: str) -> None:
    """`tasks.<name>=null` takes a task out, so there must be one of that name."""
    removals = [one for one in overrides if re.fullmatch(r"\+\+tasks\.[^.=]+=null", one)]
    if removals:
        others = [override for override in overrides if override not in removals]
        names = list(map(str, hydra.compose("config", [*others, search]).tasks or ()))
        for name in (removal[len("++tasks.") : -len("=null")] for removal in removals):
            if name not in names:
                raise UserError(f"there is no task {name} to take out. {nearest(name, names)}")


def _preset(choice: str, search: str) -> Any:
    return OmegaConf.to_container(hydra.compose("preset_alone", [choice, search]))


def _task(
    name: Any, given: Any, rollout: Mapping[str, Any], envs: list[str], preset: Callable[[str], Any]
) -> dict[str, Any]:
    """With every key filled in. Its own win over its preset's, and those over the run's."""
    if not re.fullmatch(r"[\w-]+", str(name)):
        raise UserError(f"a task's name takes letters, digits, _ and -: rename {name!r}")
    if not isinstance(given, dict) or given.get("env") not in envs:
        raise UserError(f"tasks.{name}.env must name a preset. Choose from {', '.join(envs)}.")
    task = yaml.safe_load((CONFIG_DIR / "task.yaml").read_bytes()) | given
    for section in ("env_args", "rollout"):
        if not isinstance(task[section], dict):
            raise UserError(f"tasks.{name}.{section} is a section: set the keys under it")
    base = preset(f"env={task['env']}")
    limits = {key: rollout[key] for key in EpisodeConfig.model_fields} | base.get("rollout", {})
    arguments = OmegaConf.to_container(
        OmegaConf.merge(base["env"], task["env_args"], {"name": name})
    )
    return task | {"env_args": arguments, "rollout": limits | task["rollout"]}


def _literal(value: Any) -> str:
    return _quoted(value) if isinstance(value, str) else json.dumps(value)


def _normalise(argument: str, groups: Mapping[str, list[str]]) -> str:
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
        raise UserError(f"unknown key {key}. {nearest(key, [*kinds, *groups, *_env_keys()])}")
    is_text = kinds.get(key) in (str, Text | None) and not re.fullmatch(r"null|'.*'|\".*\"", value)
    return f"++{key}={_quoted(value) if is_text or not _is_one_value(value) else value}"


def _env_keys() -> list[str]:
    files = (yaml.safe_load(file.read_bytes()) for file in (CONFIG_DIR / "env").glob("*.yaml"))
    return [f"env.{key}" for preset in files for key in preset.get("env", preset)]


def _is_one_value(value: str) -> bool:
    try:
        return not OverridesParser.create().parse_override(f"key={value}").is_sweep_override()
    except HydraException:
        return False


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        if key == "experiment":
            return "an experiment's file must start with the line '# @package _global_': add it"
        task = ".".join(key.split(".")[:2]) + "." if key.startswith("tasks.") else ""
        known = dict(declared_keys(TaskConfig if task else Config, task))
        if task and key.removeprefix(task) in dict(declared_keys()):
            return f"{key} cannot differ between tasks: set {key.removeprefix(task)}"
        if task and f"env.{key.removeprefix(task)}" in _env_keys():
            known = {f"{task}env_args.{key.removeprefix(task)}": None}
        return f"unknown key {key}. {nearest(key, known)}"
    if problem["type"] == "value_error":
        return (f"in {key}, " if key.startswith("tasks.") else "") + str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        owner = _SECTION_PRESETS.get(key.rpartition(".")[0]) or _SECTION_PRESETS.get(
            key.split(".")[0]
        )
        return f"{key} is not set: " + (f"its section comes with {owner}" if owner else "set it")
    if problem["input"] in (None, "") and problem["type"].startswith("string_"):
        return f"{key} is not set: give it a value"
    return f"{key}={problem['input']!r} is not valid: it {problem['msg'].removeprefix('Input ')}"
