"""Messages that name a faulty hook, with its file and line."""

import functools
import inspect
import math
import numbers
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent_trainer.errors import UserError, one_line

_OURS = Path(__file__).resolve().parents[1]
_INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


class HookError(Exception):
    """The user's code raised, died or returned something unusable. This fails its episodes."""


class HookTimeoutError(HookError):
    @classmethod
    def of(cls, what: str, seconds: float) -> "HookTimeoutError":
        return cls(f"{what} took over {seconds:g} s (rollout.env_timeout_seconds)")


def name_of(hook: Any) -> str:
    """A function's name, or the class name of a callable object."""
    while isinstance(hook, functools.partial) and not hasattr(hook, "__name__"):
        hook = hook.func
    return getattr(hook, "__name__", type(hook).__name__).strip("<>")


def describe(kind: str, hook: Any) -> str:
    """Names a hook for a message, as in `the reward exact (mine.py, line 12)`."""
    return f"the {kind} {name_of(hook)}{place_of(hook)}"


def code_of(hook: Any) -> Any:
    """The code object that runs first when a hook is called, or None for compiled code."""
    while isinstance(hook, functools.partial):
        hook = hook.func
    hook = inspect.unwrap(hook)
    if inspect.isclass(hook):
        methods = (one for one in vars(hook).values() if inspect.isfunction(one))
        hook = next(methods, None)
    elif callable(hook) and not inspect.isroutine(hook):
        hook = inspect.unwrap(type(hook).__call__)
    return getattr(hook, "__code__", None)


def place_of(hook: Any) -> str:
    """Where a hook is defined, in brackets after a space. It is empty if that is not known."""
    code = code_of(hook)
    return f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""


def place_of_error(error: BaseException) -> str:
    """The innermost line of the user's own code in a traceback, or else of a library's."""
    frames = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not Path(frame.f_code.co_filename).is_relative_to(_OURS)
        and not frame.f_code.co_filename.startswith("<frozen")
    ]
    frames = [frame for frame in frames if not is_installed(frame[0])] or frames
    return f" ({frames[-1][0]}, line {frames[-1][1]})" if frames else ""


def is_installed(file: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to agent-trainer."""
    path = Path(file).resolve()
    return "site-packages" in path.parts or any(map(path.is_relative_to, [_OURS, *_INSTALLED]))


def raised(what: str, error: BaseException, hook: Any = None) -> str:
    """A message for an error that a hook raised, with its file and line.

    A call with the wrong arguments fails at no line inside the hook, so the hook's first is named.
    """
    return f"{what} raised {one_line(error)}{place_of_error(error) or place_of(hook)}"


@contextmanager
def stopping_on_fault(kind: str, hook: Any) -> Iterator[None]:
    """Wraps a hook that every step needs, and turns its exception into a `UserError`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(raised(f"the {kind} {name_of(hook)}", error, hook)) from error


def truth(value: Any, name: str) -> bool:
    """True, False, 1 or 0 from Python, numpy or torch, as a bool. Others raise ValueError."""
    single = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if not isinstance(single, numbers.Real) or single not in (0, 1):
        raise ValueError(f"{name}={value!r:.80}, which is neither True nor False")
    return bool(single)


def finite(value: Any) -> float:
    """A number of Python, numpy or torch as a float. Anything else raises ValueError."""
    number = value.item() if getattr(value, "shape", None) == () else value
    if not isinstance(number, numbers.Real):
        raise ValueError(f"{value!r:.80}, which is not a number")
    if not math.isfinite(number):
        raise ValueError(f"{number}, which is not finite")
    return float(number)
