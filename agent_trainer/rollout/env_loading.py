"""From `env.id` to an environment: one of ours, an installed one, or a user's file."""

import importlib
import importlib.util
import inspect
import sys
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

import envs  # Registers ours.
from agent_trainer.errors import UserError, nearest, one_line
from agent_trainer.schema import EnvConfig
from agent_trainer.seeds import derive_seed


def make_env(config: EnvConfig) -> gymnasium.Env[str, str]:
    creator, arguments = _find(config.id)
    for key in config.args:
        if arguments is not None and key not in arguments:
            hint = nearest(f"env.{key}", [f"env.{name}" for name in arguments])
            raise UserError(f"unknown key env.{key}. {hint}")
    if isinstance(creator, EnvSpec):
        return gymnasium.make(creator, disable_env_checker=True, **config.args)
    return creator(**config.args)


@cache
def _find(env_id: str) -> tuple[Any, list[str] | None]:
    """What builds the environment, and the arguments it takes; None if it takes any."""
    source, _, name = env_id.rpartition(":")
    try:
        load = _load_file if source.endswith(".py") else importlib.import_module
        module = load(source) if source else None
        # A name that the module lacks may be an id that it registered.
        creator = entry = getattr(module, name, None) or gymnasium.spec(name)
        if isinstance(creator, EnvSpec):
            entry = creator.entry_point
        builder: Any = load_env_creator(entry) if isinstance(entry, str) else entry
        parameters = inspect.signature(builder).parameters
    except Exception as error:
        hint = _hint(source, name, error)
        raise UserError(f"cannot load env.id={env_id} ({one_line(error)}). {hint}") from error
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return creator, None if takes_any else list(parameters)


def _load_file(given: str) -> ModuleType:
    """Its folder becomes a package with a name of its own, so that it cannot clash with ours."""
    path = Path(given).expanduser().resolve()
    package = f"user_envs_{derive_seed(str(path.parent)):x}"
    if package not in sys.modules:
        sys.modules[package] = importlib.util.module_from_spec(ModuleSpec(package, None))
        sys.modules[package].__path__ = [str(path.parent)]
        # Both come last, so that the user's files hide nothing.
        sys.path.append(str(path.parent))
        envs.__path__.extend(str(folder) for folder in path.parents if folder.name == "envs")
    name = f"{package}.{path.stem.replace('.', '_')}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _hint(source: str, name: str, error: Exception) -> str:
    file = Path(source.replace(".", "/") + ".py")
    if source and file.is_file() and not file.resolve().is_relative_to(envs.__path__[0]):
        return f"The working folder is not on the import path: write env.id={file}:{name}"
    if not (isinstance(error, ImportError) and source.endswith(".py")):
        return (
            "It must be a gymnasium id, or a module or a .py file followed by :Class "
            "or by :id for an id that it registers"
        )
    if (error.name or "").partition(".")[0] == "envs":
        return "A module of agent-trainer's own envs wins over yours: write from .NAME import …"
    return "The file can import its neighbours and installed packages: install what it lacks"
