"""Errors that the user can fix."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake that the user can fix. Its message names the cause and the fix."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint that names the known word closest to a wrong one."""
    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=0)
    return f"Did you mean {matches[0]}?" if matches else "Remove it."


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:600]


@contextmanager
def os_errors() -> Iterator[None]:
    """Turns Rust I/O errors from safetensors and tokenizers, such as a full disk, into OSError."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | UserError) or "(os error " not in str(error):
            raise
        raise OSError(str(error)) from error
