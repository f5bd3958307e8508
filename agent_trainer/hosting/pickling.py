"""Copies of the user's objects, for other processes."""

import copy
import pickle
from typing import Any, NoReturn

import cloudpickle

from agent_trainer.errors import one_line

MAX_COPY_BYTES = 2**26  # A hook that holds a model must not be copied into every process.


class CannotSend(Exception):
    """An object cannot be copied into another process."""


def pickled(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # Each class refuses in its own way.
        raise CannotSend(one_line(error)) from error


def unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:  # It imports the user's modules, which may raise anything.
        raise CannotSend(one_line(error)) from error


class Portable:
    """Holds an object. A copy leaves out those of its attributes that cannot be pickled."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            data = pickled(self.value)
        except CannotSend:
            data = pickled(_without_unsendable_parts(self.value))
        return _portable, (data,)


def _portable(data: bytes) -> Portable:
    return Portable(pickle.loads(data))


def _without_unsendable_parts(value: Any) -> Any:
    part = copy.copy(value)
    for name, attribute in getattr(value, "__dict__", {}).items():
        try:
            pickled(attribute)
        except CannotSend:
            vars(part)[name] = _LeftBehind(f"{type(value).__name__}.{name}")
    return part


class _LeftBehind:
    """Stands in for an attribute that could not be pickled. Any use raises an error."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return _LeftBehind, (self._name,)

    def __getattr__(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"{self._name} cannot be copied to where the reward runs: use it in get_reward() "
            "instead, or set rollout.max_processes=0 and do not reuse the environment"
        )

    __call__ = __bool__ = __len__ = __iter__ = __getitem__ = __contains__ = __getattr__
