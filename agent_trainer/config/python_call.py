"""Turns the arguments of a call from Python into a `Command`."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from agent_trainer.config.command import Command
from agent_trainer.config.overrides import keys_of, quoted
from agent_trainer.errors import UserError, nearest
from agent_trainer.user_code.fingerprint import given

_KEYS = {
    "dataset": "env.data",
    "eval_dataset": "env.eval_data",
    "rewards": "env.rewards",
    "tools": "env.tools",
    "environment_factory": "env.environment_factory",
    "rollout": "env.rollout",
    "env": "env.id",
    "source": "rollout.source",
    "advantage": "algo.advantage",
    "loss": "algo.surrogate",
}
_OTHERS = ("model", "config_dir", "resume")
_OF_DATASETS = {name for name, key in _KEYS.items() if key.startswith("env.") and name != "env"}


def command_of(mode: str, overrides: Sequence[str], arguments: Mapping[str, Any]) -> Command:
    for name in arguments.keys() - {*_KEYS, *_OTHERS}:
        raise TypeError(
            f"there is no argument {name}. {nearest(name, [*_KEYS, *_OTHERS])} "
            'Config keys are given as text, as in "run.steps=20"'
        )
    for override in (one for one in overrides if not isinstance(one, str)):
        raise TypeError(
            f'a positional argument is text such as "run.steps=20", and not a '
            f"{type(override).__name__}: pass rows as dataset=rows"
        )
    present = {name: value for name, value in arguments.items() if value is not None}
    if not isinstance(present.get("model", ""), str | os.PathLike):
        raise UserError(
            f"model= takes a hub name, a folder or a Run, and not a "
            f"{type(present['model']).__name__}: save a loaded model and its tokenizer "
            "with save_pretrained, and give that folder"
        )
    keys = set(keys_of(overrides))
    for name, key in (_KEYS | {"model": "model.path"}).items():
        if name in present and key in keys:
            raise UserError(f"{name}= and the override {key} set the same thing: leave one out")
    objects = {key: _value(name, present[name]) for name, key in _KEYS.items() if name in present}
    model = [f"model.path={quoted(os.fspath(present['model']))}"] if "model" in present else []
    config_dir = os.fspath(present["config_dir"]) if "config_dir" in present else None
    every = (*_defaults(mode, keys, present), *overrides, *model)
    return Command(every, config_dir, objects, bool(present.get("resume")))


def _defaults(mode: str, keys: set[str], present: Mapping[str, Any]) -> Iterator[str]:
    if "experiment" not in keys:
        yield "experiment=base"
    if "mode" not in keys:
        yield f"mode={mode}"
    for_dataset = sorted(_OF_DATASETS & present.keys())
    if "env" in keys or any(key.startswith("tasks") for key in keys):
        return
    if for_dataset and "env" in present:
        raise UserError(f"{for_dataset[0]}= is for a dataset, and env= is an environment: give one")
    if for_dataset or "env" in present:
        yield "env=dataset" if for_dataset else "env=custom"


def _value(name: str, value: Any) -> Any:
    if name in ("rewards", "tools"):
        return list(map(_hook, value if isinstance(value, list | tuple) else [value]))
    if not name.endswith("dataset"):
        return _hook(value)
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    return given(as_rows(value), "rows")


class ArrowRows(list[Any]):
    """The rows of a `datasets.Dataset`, whose objects Arrow has padded with nulls."""


def as_rows(table: Any) -> Any:
    """A table as a list of rows, so that its digest covers the data. `read_dataset` checks it."""
    if hasattr(table, "iloc"):  # A pandas.DataFrame.
        return table.astype(object).where(table.notna(), None).to_dict("records")
    if hasattr(table, "features"):
        return ArrowRows(table)
    return list(table) if isinstance(table, Iterable) and not isinstance(table, Mapping) else table


def _hook(hook: Any) -> str:
    if isinstance(hook, str) and hook.startswith("__main__:"):  # No other process could import it.
        hook = getattr(sys.modules["__main__"], hook.removeprefix("__main__:"), hook)
    return hook if isinstance(hook, str) else given(hook)
