"""The size and CRC-32 of a checkpoint's files. safetensors alone would load corrupted bytes."""

import io
import json
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

_FILE = "checksums.json"
_NOTE = ".crc32"
_BLOCK_BYTES = 2**22


@contextmanager
def summing(path: Path) -> Iterator[BinaryIO]:
    """Writes a large file, and notes its checksum so that nobody has to read it back for that."""
    with _SummingFile(io.FileIO(path, "w")) as file:
        yield file
    note = {"bytes": path.stat().st_size, "crc32": file.crc}
    Path(f"{path}{_NOTE}").write_text(json.dumps(note))


class _SummingFile(io.BufferedWriter):
    crc = 0

    def write(self, data: Any, /) -> int:
        self.crc = zlib.crc32(data, self.crc)
        return super().write(data)


def write_checksums(folder: Path) -> None:
    """Writes `checksums.json` for the files that the folder holds now."""
    noted = {}
    for note in list(folder.rglob(f"*{_NOTE}")):
        noted[note.with_suffix("").relative_to(folder).as_posix()] = json.loads(note.read_text())
        note.unlink()
    names = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    sums = _checksums(folder, (name for name in names if name not in noted)) | noted
    (folder / _FILE).write_text(json.dumps({name: sums[name] for name in names}, indent=1) + "\n")


def has_checksums(folder: str | Path) -> bool:
    return Path(folder, _FILE).is_file()


def check_checksums(folder: Path, within: str = "") -> None:
    """Raises OSError or ValueError if a file is missing, or differs from `checksums.json`.

    A folder without that list passes, so whoever edits a checkpoint on purpose removes it.
    """
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing")
    if not (folder / _FILE).exists():
        return
    stored = json.loads((folder / _FILE).read_bytes())
    if not isinstance(stored, dict):
        raise ValueError(f"{_FILE} is not an object")
    for name, found in _checksums(folder, (n for n in stored if n.startswith(within))).items():
        if found != stored[name]:
            raise ValueError(f"{name} does not match its checksum in {_FILE}")


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, dict[str, int]]:
    names = list(names)
    with ThreadPoolExecutor(4) as threads:
        return dict(zip(names, threads.map(lambda n: _checksum(folder / n), names), strict=True))


def _checksum(path: Path) -> dict[str, int]:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    crc = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
        return {"bytes": file.tell(), "crc32": crc}
