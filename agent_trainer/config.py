"""From command-line arguments to a validated config, through Hydra."""

import json
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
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

from agent_trainer.errors import UserError, nearest, one_line
from agent_trainer.schema import Config, Text, flatten

# A wheel holds the YAML files inside the package; a checkout has them beside it.
_PACKAGED = Path(__file__).parent / "_config"
CONFIG_DIR = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parent.parent / "config"
_OPEN_PREFIXES = ("env.", "model.template_args.")  # Checked by the environment and the template.
_SECTION_PRESETS = {
    "algo.critic": "algo=ppo",
    "algo.gigpo": "algo=gigpo",
    "model.tiny": "model=tiny",
}


def load_config(arguments: Sequence[str] = (), config_dir: str | None = None) -> Config:
    """`config_dir` holds further presets, in folders named after the groups."""
    folders = [CONFIG_DIR, *([Path(config_dir).resolve()] if config_dir else [])]
    if not folders[-1].is_dir():
        raise UserError(f"--config-dir {config_dir} is not a folder")
    groups = presets(folders)
    overrides = [_normalise(argument, groups) for argument in arguments]
    search = f"hydra.searchpath=[{','.join(_quoted(f'file://{f}') for f in folders[1:])}]"
    try:
        with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            composed = hydra.compose("config", [*_recipe(overrides, search), *overrides, search])
        return Config.model_validate(OmegaConf.to_container(composed, resolve=True))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"cannot compose the config: {one_line(error)[:300]}") from error
    except pydantic.ValidationError as error:
        raise UserError(_explain(error.errors()[0])) from error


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
            if hasattr(kind, "model_fields"):
                yield from declared_keys(kind, f"{prefix}{name}.")


def _recipe(overrides: Sequence[str], search: str) -> list[str]:
    """An algo that the command names, as overrides. Hydra would let the experiment undo it."""
    chosen = [override for override in overrides if override.startswith("algo=")][-1:]
    if not chosen:
        return []
    preset: Any = OmegaConf.to_container(hydra.compose("algo_alone", [*chosen, search]))
    return [f"++{key}={_literal(value)}" for key, value in flatten(preset).items()]


def _literal(value: Any) -> str:
    return _quoted(value) if isinstance(value, str) else json.dumps(value)


def _normalise(argument: str, groups: Mapping[str, list[str]]) -> str:
    """Make `key=`, `+key=` and `++key=` mean the same, and refuse a key that does not exist."""
    key, equals, value = argument.lstrip("+").partition("=")
    if not equals:
        raise UserError(f"{argument!r} is not an override: write key=value, as in run.steps=20")
    if key in groups:
        if value not in groups[key]:
            raise UserError(f"there is no {key}={value}. Choose from {', '.join(groups[key])}.")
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
        return f"unknown key {key}. {nearest(key, dict(declared_keys()))}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        owner = _SECTION_PRESETS.get(key.rpartition(".")[0])
        return f"{key} is not set: " + (f"its section comes with {owner}" if owner else "set it")
    if problem["input"] in (None, "") and problem["type"].startswith("string_"):
        return f"{key} is not set: give it a value"
    return f"{key}={problem['input']!r} is not valid: it {problem['msg'].removeprefix('Input ')}"
