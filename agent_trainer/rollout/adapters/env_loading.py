"""From `env.id` to an environment: one of ours, an installed one, or a user's file."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

import envs  # noqa: F401  The import registers our environments.
from agent_trainer.config.schema import EnvConfig
from agent_trainer.errors import UserError, nearest, one_line
from agent_trainer.user_code.copies import own_copy
from agent_trainer.user_code.faults import place_of_error
from agent_trainer.user_code.given import is_given
from agent_trainer.user_code.loading import import_hint, load, load_function, load_module


def env_builder(config: EnvConfig) -> Callable[[], gymnasium.Env[str, str]]:
    """A function that builds the environment with its arguments, which are checked here."""
    if config.made_by:
        creator: Any = partial(load_function(config.made_by, "env.made_by"), config.id)
        arguments = _arguments(creator)
    else:
        creator, arguments = _find(config.id)
    _check_arguments(config, arguments)
    if isinstance(creator, EnvSpec):
        creator = partial(gymnasium.make, creator, disable_env_checker=True)
    return partial(_built, creator, config.args)


def _check_arguments(config: EnvConfig, known: list[str] | None) -> None:
    for key in config.args:
        if known is not None and key not in known:
            hint = nearest(f"env.{key}", [f"env.{name}" for name in known])
            raise UserError(f"unknown key env.{key}. {hint}")


def _arguments(builder: Callable[..., Any]) -> list[str] | None:
    """The names of the arguments that `builder` takes, or None if it takes `**kwargs`."""
    parameters = inspect.signature(builder).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else list(parameters)


def _built(creator: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    return creator(**own_copy(arguments))


def _find(env_id: str) -> tuple[Any, list[str] | None]:
    """What builds the environment, and its argument names, or None if it takes `**kwargs`."""
    source, _, name = env_id.rpartition(":")
    creator = load(env_id, "env.id") if is_given(env_id) else None
    try:
        if creator is None:
            module = load_module(source) if source else None
            # A name that the module lacks may be an id that it registered.
            creator = getattr(module, name, None) or gymnasium.spec(name)
        if isinstance(creator, EnvSpec) and isinstance(creator.entry_point, str):
            builder: Any = load_env_creator(creator.entry_point)
        else:
            builder = creator.entry_point if isinstance(creator, EnvSpec) else creator
        return creator, _arguments(builder)
    except Exception as error:
        hint = import_hint(source, name, "env.id", error) or (
            "It must be a gymnasium id, or a module or a .py file followed by :Class "
            "or by :id for an id that it registers"
        )
        place = place_of_error(error) if source else ""
        raise UserError(
            f"cannot load env.id={env_id} ({one_line(error)}{place}). {hint}"
        ) from error
