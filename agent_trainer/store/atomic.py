"""Files and folders that appear whole or not at all, whenever the process is killed."""

import asyncio
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from agent_trainer.errors import os_errors


class Staging:
    """A scratch folder, on the same file system as the places that its contents move to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def new_path(self) -> Path:
        # Never a fixed name: the worker of a killed run may still be writing to its own.
        self._folder.mkdir(exist_ok=True)
        return self._folder / secrets.token_hex(8)

    @asynccontextmanager
    async def folder(self, target: Path) -> AsyncIterator[Path]:
        with explaining(target):
            draft = self.new_path()
            draft.mkdir()
            yield draft
            await asyncio.to_thread(_publish, draft, target)  # Gigabytes take a while.

    def write(self, target: Path, lines: Iterable[str]) -> None:
        with explaining(target):
            draft = self.new_path()
            with draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(lines)
            _publish(draft, target)

    def remove(self, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder.rename(self.new_path()))

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def link_folder(source: Path, target: Path) -> None:
    """Copies a folder. The copy takes no space where the file system has hard links."""

    def link(old: str, new: str) -> None:
        try:
            os.link(old, new)
        except OSError:
            shutil.copyfile(old, new)

    shutil.copytree(source, target, copy_function=link, dirs_exist_ok=True)


@contextmanager
def explaining(target: Path) -> Iterator[None]:
    """Wraps a write, so that an OSError names the target and says what to do on a full disk."""
    try:
        with os_errors():
            yield
    except OSError as error:
        raise OSError(
            f"cannot write {target} ({error}). If the disk or your quota is full, free some space "
            "or lower run.keep_last. What was saved is intact, and the same command goes on from it"
        ) from error


def _publish(draft: Path, target: Path) -> None:
    for path in [*draft.rglob("*"), draft]:
        sync(path)
    target.parent.mkdir(exist_ok=True)
    draft.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
