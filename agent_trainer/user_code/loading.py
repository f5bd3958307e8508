"""From a reference, `file.py:name` or `module:name`, to the object that it names."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

import envs
from agent_trainer.errors import UserError, nearest, one_line
from agent_trainer.seeds import derive_seed
from agent_trainer.user_code.faults import is_installed, place_of_error
from agent_trainer.user_code.files import with_neighbours
from agent_trainer.user_code.given import Given, is_given

_folders: dict[Path, str] = {}  # The package that stands for each folder of the user's files.
_texts: dict[Path, bytes] = {}  # The contents of each file, as it was last loaded.


def load(reference: str, key: str) -> Any:
    """The object that a config value names. `key` is that value's key, for messages."""
    if isinstance(reference, Given):
        return reference.value
    if is_given(reference):
        raise UserError(f"{key}={reference} was passed from Python: pass it to this call again")
    source, _, name = reference.rpartition(":")
    if not source:
        raise UserError(f"{key}={reference} names no function: write file.py:name or module:name")
    try:
        module = load_module(source)
    except Exception as error:
        raise UserError(
            f"cannot load {key}={reference} ({one_line(error)}{place_of_error(error)}). "
            + (import_hint(source, name, key, error) or "Mend the file, or the path to it")
        ) from error
    if not hasattr(module, name):
        known = [attribute for attribute in vars(module) if not attribute.startswith("_")]
        raise UserError(f"in {key}={reference}, {source} has no {name}. {nearest(name, known)}")
    return getattr(module, name)


def load_function(reference: str, key: str) -> Any:
    """As `load`, for something that will be called."""
    if not callable(function := load(reference, key)):
        raise UserError(f"{key}={reference} is a {type(function).__name__}: give a function")
    return function


def load_module(source: str) -> ModuleType:
    """A module by its name, or a file by its path. It runs again only after an edit."""
    if not source.endswith(".py"):
        _forget_if_edited(getattr(sys.modules.get(source), "__file__", None))
        module = importlib.import_module(source)
        _forget_if_edited(getattr(module, "__file__", None))  # To know its files from now on.
        return module
    _forget_if_edited(path := Path(source).expanduser().resolve())
    name = f"{open_folder(path.parent)}.{path.stem.replace('.', '_')}"
    return sys.modules.get(name) or _run_file(path, name)


def import_hint(source: str, name: str, key: str, error: Exception) -> str | None:
    """How to fix a failed `load_module`, if the cause is one of the usual ones."""
    file = Path(source.replace(".", "/") + ".py")
    if source and file.is_file() and not file.resolve().is_relative_to(envs.__path__[0]):
        return f"The working folder is not on the import path: write {key}={file}:{name}"
    if not (isinstance(error, ImportError) and source.endswith(".py")):
        return None
    if (error.name or "").partition(".")[0] == "envs":
        return "A module of agent-trainer's own envs wins over yours: write from .NAME import …"
    return "The file can import its neighbours and installed packages: install what it lacks"


def user_folders() -> list[Path]:
    """The folders of the files loaded so far. Another process needs `open_folder` on each."""
    return list(_folders)


def open_folder(folder: Path) -> str:
    """Makes a folder a package with a name that cannot clash with ours, and returns that name."""
    if folder not in _folders:
        package = _folders[folder] = f"user_envs_{derive_seed(str(folder)):x}"
        sys.modules[package] = importlib.util.module_from_spec(ModuleSpec(package, None))
        sys.modules[package].__path__ = [str(folder)]
        # Both come last, so that the user's files hide nothing.
        sys.path.append(str(folder))
        envs.__path__.extend(str(one) for one in (folder, *folder.parents) if one.name == "envs")
    return _folders[folder]


def _run_file(path: Path, name: str) -> ModuleType:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _forget_if_edited(file: str | Path | None) -> None:
    """Makes Python import a file and its neighbours anew, if one has changed since it loaded."""
    if file is None or (isinstance(file, str) and is_installed(file)):
        return
    texts = {path: path.read_bytes() for path in with_neighbours(Path(file).resolve())}
    edited = [path for path, text in texts.items() if _texts.get(path, text) != text]
    _texts.update(texts)
    if not edited:
        return
    for path in edited:  # Python's bytecode cache would miss an edit made within the same second.
        Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)
    names, files = {path.name for path in texts}, {str(path) for path in texts}
    for name, module in list(sys.modules.items()):
        origin = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if (
            origin
            and Path(origin).name in names
            and str(Path(origin).resolve()) in files
            and name != "__main__"
        ):
            del sys.modules[name]
            package, _, last = name.rpartition(".")
            if package in sys.modules:
                vars(sys.modules[package]).pop(last, None)
