"""Which settings identify a run. Each key declares in the schema which results it affects."""

import typing
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from agent_trainer.config.schema import Config, DatasetConfig, EnvConfig, flatten
from agent_trainer.config.section import NO_RESULT, PLAY, Affects, Section
from agent_trainer.seeds import derive_seed
from agent_trainer.user_code.given import without_digests

Settings = Mapping[str, Any]  # By dotted key.


@cache
def declaration(key: str, in_dataset: bool = False) -> Affects:
    """What a dotted key affects. One that the schema does not list affects every result."""
    section: Any = Config
    names = key.split(".")
    if names[0] == "tasks":
        del names[1:2]
    for name in names:
        if section is EnvConfig and in_dataset and name in DatasetConfig.model_fields:
            section = DatasetConfig
        if name not in section.model_fields:
            return PLAY
        if declared := section.declared(name):
            return declared
        if (section := section_in(section.model_fields[name].annotation)) is None:
            break
    return NO_RESULT if key == "mode" else PLAY


def section_in(annotation: Any) -> type[Section] | None:
    """The section that a key of this type holds, if it holds one."""
    kinds = (annotation, *typing.get_args(annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, Section)), None)


def affects(key: str, mode: str) -> bool:
    """Whether a key changes the result of `train`, `eval` or `collect`."""
    return bool(getattr(declaration(key), mode))


def training_settings(config: Config | Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide the result of training."""
    return {key: value for key, value in sorted(flatten(config).items()) if affects(key, "train")}


def evaluation_settings(config: Config | Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide the result of `mode=eval` or `mode=collect`."""
    flat = flatten(config)
    mode = "collect" if flat["mode"] == "collect" else "eval"
    return {key: value for key, value in flat.items() if key == "mode" or affects(key, mode)}


def new_folder(config: Config) -> Path:
    """The folder for a new training run with these settings."""
    if config.run.dir:
        return Path(config.run.dir).expanduser().resolve()
    return Path("runs", f"{config.run.name}-{digest(training_settings(config))}").resolve()


def digest(settings: Settings) -> str:
    return f"{derive_seed(repr(sorted(_departures(settings).items()))):016x}"[-8:]


def differences(old: Settings, new: Settings, within: tuple[str, ...] = ("",)) -> str:
    """The changed keys under the given prefixes, for a message; empty if there are none."""
    before, now = _departures(old), _departures(new)
    changes = [
        f"{key} was {_shown(old, key)}, now {_shown(new, key)}"
        for key in sorted({*before, *now})
        if key.startswith(within) and before.get(key, ...) != now.get(key, ...)
    ]
    return "; ".join(changes[:4]) + (f"; and {len(changes) - 4} more" if changes[4:] else "")


def other_differences(old: Settings, new: Settings) -> str:
    """As `differences`, leaving out changes within the rows and functions passed from Python."""
    return differences(apart_from_objects(old), apart_from_objects(new))


def apart_from_objects(settings: Settings) -> dict[str, Any]:
    """The settings with each object passed from Python replaced by one fixed placeholder."""
    return {key: without_digests(value) for key, value in settings.items()}


def objects_in(config: Config | Mapping[str, Any]) -> dict[str, Any]:
    """The settings that stand for something passed from Python."""
    return {key: value for key, value in flatten(config).items() if without_digests(value) != value}


def with_stored_settings(config: Config, stored: Mapping[str, Any], mode: str) -> Config:
    """The config with every key that affects `mode` set as a stored run of that mode has it."""

    def merged(now: Mapping[str, Any], then: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        for name in dict.fromkeys([*now, *then]):
            key, ours, theirs = prefix + name, now.get(name), then.get(name)
            if isinstance(theirs, Mapping):
                tree[name] = merged(ours if isinstance(ours, Mapping) else {}, theirs, f"{key}.")
            elif name in now and (
                not any(affects(leaf, mode) for leaf in flatten({key: ours}) or [key])
                or (name in then and without_digests(ours) == without_digests(theirs))
            ):
                tree[name] = ours
            elif name in then:
                tree[name] = theirs
        return tree

    return Config.model_validate(merged(_as_tree(config), stored, ""))


def environments(settings: Settings) -> dict[str, str]:
    """The id of each task's environment, by the prefix of that environment's keys."""
    return {
        key.removesuffix("id"): str(value)
        for key, value in settings.items()
        if key.endswith(("env.id", ".env_args.id"))
    }


def _as_tree(value: Any) -> Any:
    """A config as nested dicts. Unlike `model_dump`, it keeps the objects passed from Python."""
    if isinstance(value, Section | dict):
        return {name: _as_tree(item) for name, item in dict(value).items()}
    return value


def _departures(settings: Settings) -> dict[str, Any]:
    """The settings without the keys that are at their `before` value, as `Affects` defines it.

    An argument of the user's environment or of a chat template is kept even if it is null, since
    its default may be something else.
    """
    ids = environments(settings)
    datasets = tuple(prefix for prefix, name in ids.items() if name == "dataset")
    built_in = {*datasets, *(p for p, name in ids.items() if name.startswith("agent_trainer/"))}
    theirs = ("model.template_args.", *ids.keys() - built_in)
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(theirs) or value != declaration(key, key.startswith(datasets)).before
    }


def _shown(settings: Settings, key: str) -> Any:
    value = settings.get(key, declaration(key).before)
    return "unset" if value is None else value
