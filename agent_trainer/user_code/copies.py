"""Copies of problems and settings, so that no episode can change what another one sees."""

import copy
from typing import Any


def own_copy(value: Any) -> Any:
    """A deep copy. A part that cannot be copied, such as an open file, stays shared."""
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError, copy.Error):
        if type(value) is dict:
            return {key: own_copy(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(own_copy, value))
        return value
