"""Append-only files of one JSON object a line. A record is synced before it is acknowledged.

Each file has one writer, and needs no lock and no rename. So they also work on NFS and Lustre.
"""

import asyncio
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_trainer.errors import UserError
from agent_trainer.store.atomic import explaining, sync

FORMAT_VERSION = 1


class Appender:
    """Appends records on another thread. Those that come during one sync all share the next."""

    def __init__(self) -> None:
        self._pending: list[tuple[Path, str]] = []
        self._next_write: asyncio.Event = asyncio.Event()
        self._last_needed: asyncio.Event | None = None
        self._writer: asyncio.Task[None] | None = None
        self.fault: OSError | None = None  # After an error, nothing more is written.

    def append(self, path: Path, record: dict[str, Any]) -> None:
        line = json.dumps(
            {"format_version": FORMAT_VERSION, **record}, default=vars, separators=(",", ":")
        )
        self._pending.append((path, line + "\n"))
        self._last_needed = self._next_write
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def synced(self) -> bool:
        """Waits until all that was appended so far is on the disk. False if it cannot be."""
        if self._last_needed:
            await self._last_needed.wait()
        return self.fault is None

    async def _write_all(self) -> None:
        while self._pending:
            lines, written = self._pending, self._next_write
            self._pending, self._next_write = [], asyncio.Event()
            try:
                if not self.fault:
                    await asyncio.to_thread(_write, lines)
            except OSError as error:
                self.fault = error
            written.set()


def _write(lines: list[tuple[Path, str]]) -> None:
    for path, its in itertools.groupby(lines, lambda line: line[0]):
        with explaining(path):
            new = list(itertools.takewhile(lambda one: not one.exists(), (path, *path.parents)))
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="ascii") as file:
                file.writelines(line for _, line in its)
                file.flush()
                os.fsync(file.fileno())
            for entry in new:
                sync(entry.parent)


def read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each record with its file and line number, for messages.

    A last line with no newline was never acknowledged, and is cut off the file.
    """
    with path.open("r+b") as file:
        whole = 0
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            whole += len(line)
            if line.strip():
                yield (place := f"{path}, line {number}"), _parse(line, place)
        file.truncate(whole)


def _parse(line: bytes, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
        if (version := record.pop("format_version")) <= FORMAT_VERSION:
            return record
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged_record(place) from error
    raise UserError(f"{place} has the newer format {version}: upgrade agent-trainer")


def damaged_record(place: str) -> UserError:
    return UserError(f"{place} is damaged: remove that line to go on without its episodes")
