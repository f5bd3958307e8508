"""Converts values from the user's code to plain data that a run can store."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_SIMPLE = (str, bool, int)


def plain(value: Any, as_text: Callable[[Any], str] = str) -> Any:
    """A copy that strict JSON can hold. NaN and the infinities become None, and objects text."""
    if value is None or isinstance(value, _SIMPLE):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item, as_text) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item, as_text) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist(), as_text)
    if isinstance(value, set | frozenset):
        return sorted((plain(item, as_text) for item in value), key=repr)
    return as_text(value)
