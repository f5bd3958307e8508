"""Digests of the files that a run's settings name: code, prompts and data."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agent_trainer.user_code.faults import code_of, is_installed
from agent_trainer.user_code.given import is_given

_DATA_FILE = re.compile(r"(~/)?[\w ./-]{1,200}\.([ct]sv|jsonl?|txt|ya?ml|parquet|np[yz]|j2|xml)")


def file_digests(values: Iterable[Any]) -> dict[str, str]:
    """The digests, by path, of the files and hooks that these values name. Load the hooks first."""
    files = {file for text in _texts(values) for file in _files_named(text)}
    return {str(file): digest_of(file) for file in sorted(files)}


def files_behind(values: Iterable[Any]) -> set[Path]:
    """The files that `file_digests` misses: installed hooks, and data that hooks' code names."""
    sources = set[Path]()
    for text in _texts(values):
        if is_given(text):
            sources |= _source_of(getattr(text, "value", None))
        elif ":" in text:
            sources.update(_files_named(text, installed_too=True))
    scripts = [file for file in sources if file.suffix == ".py"]
    data = {file for script in scripts for file in _spelt_out(script)}
    return data | {file for file in sources if is_installed(str(file))}


def _texts(values: Iterable[Any]) -> Iterator[str]:
    items = (one for value in values for one in (value if isinstance(value, list) else [value]))
    return (item for item in items if isinstance(item, str))


def _source_of(hook: Any) -> set[Path]:
    code = code_of(hook) if callable(hook) else None
    return with_neighbours(Path(code.co_filename)) if code else set()


def _spelt_out(script: Path) -> Iterator[Path]:
    """The data files named by strings in a script, from the working folder or the script's."""
    for node in _nodes(script):
        if isinstance(node, ast.Constant) and _DATA_FILE.fullmatch(name := str(node.value)):
            places = (Path(name).expanduser(), script.parent / name)
            yield from (place.resolve() for place in places if place.is_file())


def _files_named(text: str, installed_too: bool = False) -> Iterable[Path]:
    source = "" if is_given(text) else text.rpartition(":")[0]
    if source.endswith(".py"):
        return with_neighbours(Path(source).expanduser())
    if file := getattr(sys.modules.get(source), "__file__", None):
        return with_neighbours(Path(file)) if installed_too or not is_installed(file) else []
    # Unlike pathlib's, these take any text, such as a prompt that is too long for a file name.
    path = os.path.expanduser(text)  # noqa: PTH111
    return [Path(path)] if os.path.isfile(path) else []  # noqa: PTH113


def with_neighbours(file: Path) -> set[Path]:
    """A Python file, and those in its folder that it imports, directly or not."""
    return _with_neighbours(file, set())


def _with_neighbours(file: Path, found: set[Path]) -> set[Path]:
    if file.is_file() and file not in found:
        found.add(file)
        for name in _imported(file) if file.suffix == ".py" else ():
            path = file.parent.joinpath(*name.removeprefix(f"{file.parent.name}.").split("."))
            _with_neighbours(path.with_name(f"{path.name}.py"), found)
            _with_neighbours(path / "__init__.py", found)
    return found


def _nodes(file: Path) -> Iterable[ast.AST]:
    try:
        return ast.walk(ast.parse(file.read_bytes()))
    except SyntaxError:  # Whatever imports it reports that.
        return ()


def _imported(file: Path) -> Iterator[str]:
    for node in _nodes(file):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = [node.module] if node.module else []
            yield from package
            yield from (".".join([*package, alias.name]) for alias in node.names)


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
