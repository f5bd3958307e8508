"""Digests of the files that a run's settings name: code, prompts and data."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agent_trainer.user_code.faults import is_installed
from agent_trainer.user_code.given import is_given


def file_digests(values: Iterable[Any]) -> dict[str, str]:
    """By path, for each value that names a file or a hook. Hooks must have been loaded."""
    texts = (one for value in values for one in (value if isinstance(value, list) else [value]))
    files = {file for text in texts if isinstance(text, str) for file in _files_named(text)}
    return {str(file): _digest(file) for file in sorted(files)}


def _files_named(text: str) -> Iterable[Path]:
    source = "" if is_given(text) else text.rpartition(":")[0]
    if source.endswith(".py"):
        return with_neighbours(Path(source).expanduser())
    if file := getattr(sys.modules.get(source), "__file__", None):
        return [] if is_installed(file) else with_neighbours(Path(file))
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


def _imported(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # Whatever imports it reports that.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = [node.module] if node.module else []
            yield from package
            yield from (".".join([*package, alias.name]) for alias in node.names)


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
