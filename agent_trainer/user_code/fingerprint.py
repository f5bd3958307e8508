"""Digests of objects passed from Python, which change when the user edits them.

A function's digest covers its code, its defaults, its closure and the globals that it reads, and
so the user's other functions that it calls. It leaves out line numbers and file names, which
change each time that a notebook's cell runs.
"""

import dis
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from agent_trainer.user_code.faults import is_installed, name_of
from agent_trainer.user_code.given import Given

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_SAMPLED_VALUES = 64
_CLASS_BOOKKEEPING = {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__"}

# A hook may count its calls or fill a cache. This maps the digest that it had after a run to the
# one that it had before, so that only the user's own changes make it another hook.
_before_its_run: dict[str, str] = {}


def given(value: Any, name: str | None = None) -> Given:
    """The config value that stands for an object."""
    digest = fingerprint(value)
    return Given.of(name or name_of(value), _before_its_run.get(digest, digest), value)


@contextmanager
def ignoring_own_changes(hooks: list[Given]) -> Iterator[None]:
    """Wraps a run, so that the changes that hooks make to their own state do not count as edits."""
    try:
        yield
    finally:
        for hook in hooks:
            _before_its_run[fingerprint(hook.value)] = hook.rpartition("#")[2]


def fingerprint(value: Any) -> str:
    """An object's digest: 16 hexadecimal digits, the same in every process of a Python version."""
    digest = hashlib.blake2b(digest_size=8)
    for part in _parts(value, ()):
        digest.update(
            part if isinstance(part, bytes) else f"{part}\0".encode(errors="backslashreplace")
        )
    return digest.hexdigest()


def _parts(value: Any, outer: tuple[int, ...]) -> Iterator[str | bytes]:
    """Yields the pieces to hash. `outer` holds the ids of the enclosing objects, to cut cycles."""
    if value is None or isinstance(value, str | bytes | int | float):
        yield repr(value)
    elif id(value) in outer:
        yield "cycle"
    elif isinstance(value, set | frozenset):  # Their order differs between processes.
        yield from sorted(repr(list(_parts(item, (*outer, id(value))))) for item in value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (f"{value.dtype}{value.shape}", value.tobytes())
    else:
        contents = _contents(value)
        yield f"{type(value).__name__} {len(contents)}"
        for item in contents:
            yield from _parts(item, (*outer, id(value)))


def _contents(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, dict):
        return [item for pair in value.items() for item in pair]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if inspect.isclass(value):
        return _of_class(value)
    return _of_instance(value)


def _of_function(function: FunctionType) -> list[Any]:
    closure = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A variable that has no value yet.
            closure.append(cell.cell_contents)
    if is_installed(function.__code__.co_filename):
        return [function.__module__, function.__qualname__, closure]
    codes = list(_nested(function.__code__))
    loads = (one for code in codes for one in dis.get_instructions(code))
    names = sorted({one.argval for one in loads if one.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    read = {name: function.__globals__[name] for name in names if name in function.__globals__}
    attributes = sorted({name for code in codes for name in code.co_names})
    from_modules = [
        getattr(module, name, None)
        for module in read.values()
        if isinstance(module, ModuleType) and _is_the_users(module.__name__)
        for name in attributes
    ]
    signature = [function.__defaults__, function.__kwdefaults__, repr(function.__annotations__)]
    return [function.__code__, signature, vars(function), closure, read, from_modules]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _of_class(kind: type) -> list[Any]:
    if not _is_the_users(kind.__module__):
        return [kind.__module__, kind.__qualname__]
    members = {name: one for name, one in vars(kind).items() if name not in _CLASS_BOOKKEEPING}
    return [kind.__bases__, members]


def _of_instance(value: Any) -> list[Any]:
    """What to hash of an instance. For a library's client or lock, that is its type and `repr`."""
    kind = type(value)
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):
        return [value.__wrapped__ if inspect.isdatadescriptor(wrapped) else wrapped]
    if isinstance(value, re.Pattern):  # Its repr is cut short.
        return [value.pattern, value.flags]
    if hasattr(kind, "named_parameters") and not _is_the_users(kind.__module__):
        return [kind, _ADDRESS.sub("", repr(value)), *map(_sample_of, value.parameters())]
    if hasattr(kind, "detach") and getattr(value, "requires_grad", False):  # A network's weight.
        return [_sample_of(value)]
    if hasattr(kind, "iloc"):  # A table or a column of pandas, with its labels.
        return [value.to_dict()]
    if hasattr(kind, "__array__"):
        with suppress(TypeError, RuntimeError):  # As from a tensor on a GPU.
            array = np.asarray(value)
            return [array.tolist() if array.dtype == object else array]
    if hasattr(kind, "to_list"):  # A datasets.Dataset.
        return [list(value)]
    if hasattr(value, "__dict__") and (_is_the_users(kind.__module__) or _is_plain_hook(value)):
        return [kind, vars(value)]
    if isinstance(value, Mapping) and kind.__module__ != "os":
        return [dict(value)]
    return [kind, "" if kind.__module__ == "os" else _ADDRESS.sub("", repr(value))]


def _sample_of(weight: Any) -> list[float]:
    """Evenly spread values of a torch tensor. They tell two models apart without reading either."""
    values = weight.detach().flatten()
    return [] if weight.is_meta else values[:: len(values) // _SAMPLED_VALUES + 1].tolist()


def _is_plain_hook(value: Any) -> bool:
    """Whether it is a library's callable whose settings its `repr` would hide."""
    return callable(value) and type(value).__repr__ is object.__repr__


def _is_the_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or (file is not None and not is_installed(file))
