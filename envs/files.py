"""Text files as editors and spreadsheets save them. Each kind of file has a size limit."""

import re
from pathlib import Path

import webencodings

MAX_SETTINGS_MIB = 1  # For presets and templates.


def check_file(path: Path, max_mib: float) -> None:
    if not path.is_file():
        raise ValueError(f"there is no file at {path}")
    if path.stat().st_size > max_mib * 2**20:
        raise ValueError(f"{path} is over the limit of {max_mib:,g} MiB: take a part of it")


def read_text(path: Path, max_mib: float, errors: str = "strict") -> str:
    """Reads UTF-8, or UTF-16 with a byte order mark, and normalises the line endings."""
    check_file(path, max_mib)
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}, is not UTF-8: save the file as UTF-8") from error
    return re.sub("\r\n?", "\n", text)
