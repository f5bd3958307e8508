"""Ray, torch and vLLM take some of their settings only from the environment."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set them for the processes that start meanwhile."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
