"""A checkpoint's files by size and CRC-32. safetensors alone would load changed bytes."""

import json
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_FILE = "checksums.json"
_BLOCK_BYTES = 2**22


def write_checksums(folder: Path) -> None:
    """Of the files that it holds now."""
    names = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    (folder / _FILE).write_text(json.dumps(_checksums(folder, names), indent=1) + "\n")


def check_checksums(folder: Path, within: str = "") -> None:
    """Raises OSError or ValueError. Whoever edits a checkpoint on purpose removes the list."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is missing")
    if not (folder / _FILE).exists():
        return
    stored = json.loads((folder / _FILE).read_bytes())
    if not isinstance(stored, dict):
        raise ValueError(f"{_FILE} is not an object")
    for name, found in _checksums(folder, (n for n in stored if n.startswith(within))).items():
        if found != stored[name]:
            raise ValueError(f"{name} is not as it was saved, by {_FILE}")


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
