"""Copies the user's module variables to a new process, which has only what import sets."""

import random
import sys
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType

import numpy as np

from agent_trainer.hosting.pickling import MAX_COPY_BYTES, CannotSend, pickled, unpickled
from agent_trainer.user_code.faults import is_installed

ModuleState = dict[str, dict[str, bytes]]  # Pickled values, by module and by name.

# A copied generator would draw the same numbers in every process.
_NEVER_COPIED = (ModuleType, random.Random, np.random.Generator, np.random.RandomState)


def users_modules(among: Iterable[str]) -> list[str]:
    files = {name: getattr(sys.modules[name], "__file__", None) for name in among}
    return [name for name, file in files.items() if file and not is_installed(file)]


def state_of(modules: Iterable[str]) -> ModuleState:
    """Pickles the modules' variables.

    What cannot be copied, such as a client, is left as each process's import builds it.
    """
    state: ModuleState = {}
    for module in (name for name in modules if name in sys.modules):
        state[module] = {}
        for name, value in list(vars(sys.modules[module]).items()):
            if not name.startswith("__") and not isinstance(value, _NEVER_COPIED):
                with suppress(CannotSend):
                    if len(data := pickled(value)) <= MAX_COPY_BYTES:
                        state[module][name] = data
    return state


def adopt(state: ModuleState) -> None:
    """Sets this process's module variables from `state`.

    An equal value is left in place, since code may compare it by identity.
    """
    ours = state_of(state)
    for module, values in state.items():
        for name, data in values.items():
            if ours[module].get(name) != data:
                setattr(sys.modules[module], name, unpickled(data))
