"""From command-line arguments to a validated config, through Hydra."""

import copy
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import hydra
import pydantic
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException

from agent_trainer.config.consistency import check_consistency
from agent_trainer.config.overrides import CONFIG_DIR, explain, literal, normalise, quoted
from agent_trainer.config.sampler_choice import settle_sampler
from agent_trainer.config.schema import Config, EpisodeConfig, flatten
from agent_trainer.errors import UserError, nearest, one_line

_FIRST_RELEASE = Path(__file__).parent / "release_1"
_HYDRA_LOCK = threading.Lock()


def load_config(
    arguments: Sequence[str] = (),
    config_dir: str | None = None,
    objects: Mapping[str, Any] | None = None,
    first_release: bool = False,
) -> Config:
    """The config that a command gives.

    `config_dir` holds further presets, in folders named after the groups. `objects` are values
    by key, which win over all else. `first_release` composes as that release did.
    """
    built_in = _FIRST_RELEASE if first_release else CONFIG_DIR
    if not config_dir:
        return _load(arguments, _Presets(built_in, None, first_release), objects or {})
    from agent_trainer.config.own_presets import add_presets  # Imports gymnasium.

    users = Path(config_dir).expanduser().resolve()
    with tempfile.TemporaryDirectory() as merged:
        shutil.copytree(built_in, merged, copy_function=shutil.copyfile, dirs_exist_ok=True)
        try:
            with _composing():
                add_presets(users, presets(), Path(merged), _FIRST_RELEASE)
            return _load(arguments, _Presets(Path(merged), users, first_release), objects or {})
        except UserError as error:
            raise UserError(str(error).replace(merged, str(users))) from error


def presets(folder: Path = CONFIG_DIR) -> dict[str, list[str]]:
    """The options of each config group."""
    return {
        group.name: sorted(file.stem for file in group.glob("*.yaml"))
        for group in sorted(folder.iterdir())
        if group.is_dir()
    }


def preset_values(*choices: str) -> dict[str, Any]:
    """What built-in presets, such as `experiment=base`, give each dotted key on any machine."""
    with _hydra_in(CONFIG_DIR):
        return flatten(_compose(list(choices), _Presets(CONFIG_DIR, None, False), presets()["env"]))


@dataclass(frozen=True)
class _Presets:
    folder: Path  # The built-in presets, and clean copies of the user's.
    users: Path | None  # The folder of `--config-dir`, for other files that its presets include.
    first_release: bool

    def compose(self, name: str, overrides: Sequence[str]) -> DictConfig:
        search = f"hydra.searchpath=[{quoted(f'file://{self.users}') if self.users else ''}]"
        return hydra.compose(name, [*overrides, search], return_hydra_config=name == "config")

    def alone(self, choice: str) -> Any:
        """The keys that one preset sets, as in `alone("env=maths")`."""
        group = self.folder / choice.partition("=")[0]
        contents = tuple(map(Path.read_bytes, group.glob("*.yaml")))
        return copy.deepcopy(_alone(self, choice, contents))


@lru_cache
def _alone(files: _Presets, choice: str, contents: tuple[bytes, ...]) -> Any:
    """Cached, since Hydra takes a tenth of a second. An edit changes `contents`, and so the key."""
    return OmegaConf.to_container(files.compose("preset_alone", [choice]))


def _load(arguments: Sequence[str], files: _Presets, objects: Mapping[str, Any]) -> Config:
    groups = presets(files.folder)
    overrides = [normalise(argument, groups) for argument in arguments]
    with _composing(), _hydra_in(files.folder):
        tree = _compose(overrides, files, groups["env"])
    for key, value in objects.items():
        _place(tree, key, value, objects.get("env.data"))
    settle_sampler(tree, overrides)
    with _validating():
        config = Config.model_validate(tree)
    for name, task in config.mix.items():
        with _validating(("tasks", name, "env_args") if config.tasks else ("env",)):
            _ = task.env_args.dataset
    check_consistency(config)
    return config


@contextmanager
def _composing() -> Iterator[None]:
    try:
        yield
    except InterpolationKeyError as error:
        raise UserError(
            f"cannot compose the config: {one_line(error)[:300]}. ${{…}} stands for another key's "
            "value. For the text itself, write \\${…}"
        ) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"cannot compose the config: {one_line(error)[:300]}") from error


@contextmanager
def _validating(section: tuple[str, ...] = ()) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        # Tasks inherit from `rollout` and repeat its errors, so prefer an error outside `tasks`.
        first = min(error.errors(), key=lambda problem: problem["loc"][:1] == ("tasks",))
        raise UserError(explain({**first, "loc": (*section, *first["loc"])})) from error


@contextmanager
def _hydra_in(folder: Path) -> Iterator[None]:
    """Points Hydra's global instance at `folder`, under a lock, and then restores the caller's."""
    with _HYDRA_LOCK:
        callers = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(str(folder), version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = callers


def _compose(overrides: list[str], files: _Presets, envs: list[str]) -> dict[str, Any]:
    # An `algo=` preset becomes single overrides, or else the experiment would undo it.
    named = [files.alone(override) for override in overrides if override.startswith("algo=")][-1:]
    algo = [override for preset in named for override in _as_overrides(preset)]
    composed = files.compose("config", [*algo, *overrides])
    choices = composed.hydra.runtime.choices
    env = files.alone(f"env={choices.env}")
    if limits := _limits_that_win(env, choices.experiment, overrides, files):
        composed = files.compose("config", [*_as_overrides({"rollout": limits}), *algo, *overrides])
    keys = [str(key) for key in composed if key != "hydra"]
    tree: Any = OmegaConf.to_container(OmegaConf.masked_copy(composed, keys), resolve=True)
    if not isinstance(tree["tasks"] or {}, dict):
        raise UserError("tasks holds tasks by name, as in tasks.lake.env=frozen_lake")
    _check_removals(overrides, files)
    tasks = {name: task for name, task in (tree["tasks"] or {}).items() if task is not None}
    if not tasks:
        return tree | {"tasks": {}}
    commanded = any(re.match(r"(\+\+)?env[.=]", override) for override in overrides)
    if commanded or tree["env"] != env["env"]:
        cause = ":" if commanded else ", and this experiment sets them. Start from another, and"
        raise UserError(
            f"env and env.* have no effect beside a mix{cause} set tasks.<name>.env or "
            f"tasks.<name>.env_args.*, for a name among {', '.join(map(str, tasks))}"
        )
    filled = {name: _task(name, task, tree["rollout"], envs, files) for name, task in tasks.items()}
    return tree | {"env": None, "tasks": filled}


def _limits_that_win(
    env: Mapping[str, Any], experiment: str, overrides: list[str], files: _Presets
) -> dict[str, Any]:
    """The `rollout` keys of an environment's preset, which win over an experiment's.

    An experiment of the user's that chooses this environment itself keeps the limits that it sets.
    """
    limits = {} if files.first_release else dict(env.get("rollout") or {})
    if not (limits and files.users):
        return limits
    from agent_trainer.config.own_presets import limits_set_by

    chosen = files.compose("config", [f"experiment={experiment}"]).hydra.runtime.choices.env
    if any(one.startswith("env=") and one != f"env={chosen}" for one in overrides):
        return limits
    kept = limits_set_by(experiment, files.users)
    return {key: value for key, value in limits.items() if key not in kept}


def _as_overrides(preset: Mapping[str, Any]) -> list[str]:
    return [f"++{key}={literal(value)}" for key, value in flatten(preset).items()]


def _check_removals(overrides: list[str], files: _Presets) -> None:
    """Checks that each `tasks.<name>=null`, which removes a task, names an existing one."""
    removals = [one for one in overrides if re.fullmatch(r"\+\+tasks\.[^.=]+=null", one)]
    if removals:
        others = [override for override in overrides if override not in removals]
        names = list(map(str, files.compose("config", others).tasks or ()))
        for name in (removal[len("++tasks.") : -len("=null")] for removal in removals):
            if name not in names:
                raise UserError(f"there is no task {name} to take out. {nearest(name, names)}")


def _task(
    name: Any, given: Any, rollout: Mapping[str, Any], envs: list[str], files: _Presets
) -> dict[str, Any]:
    """A task with every key filled in: its own values first, then its preset's, then the run's."""
    if not re.fullmatch(r"[\w-]+", str(name)):
        raise UserError(f"a task's name takes letters, digits, _ and -: rename {name!r}")
    if not isinstance(given, dict) or given.get("env") not in envs:
        raise UserError(f"tasks.{name}.env must name a preset. Choose from {', '.join(envs)}.")
    task = yaml.safe_load((files.folder / "task.yaml").read_bytes()) | given
    for section in ("env_args", "rollout"):
        if not isinstance(task[section], dict):
            raise UserError(f"tasks.{name}.{section} is a section: set the keys under it")
    preset = files.alone(f"env={task['env']}")
    inherited = {key: value for key, value in rollout.items() if key in EpisodeConfig.model_fields}
    limits = inherited | preset.get("rollout", {}) | task["rollout"]
    arguments = OmegaConf.merge(preset["env"], task["env_args"], {"name": name})
    return task | {"env_args": OmegaConf.to_container(arguments), "rollout": limits}


def _place(tree: dict[str, Any], key: str, value: Any, rows: Any) -> None:
    """Puts a value that was passed from Python into the config tree.

    In a mix, an `env.*` value goes to each task that has that key and leaves it empty. A test set
    goes only to the tasks that got the training `rows` of the same call.
    """
    section, name = key.split(".")
    if section != "env" or tree["env"] is not None:
        tree[section][name] = value
        for task in tree["tasks"].values() if section == "rollout" else ():
            task["rollout"][name] = task["rollout"].get(name) or value
        return
    kind = "custom" if name == "id" else "dataset"
    tasks = [t for t in tree["tasks"].values() if t["env"] == kind and not t["env_args"].get(name)]
    if name == "eval_data" and rows:
        tasks = [task for task in tasks if task["env_args"]["data"] is rows]
    if not tasks:
        raise UserError(
            f"no task of this mix takes the {key} that was passed: "
            f"add one as tasks.<name>.env={kind}"
        )
    for task in tasks:
        task["env_args"][name] = value
