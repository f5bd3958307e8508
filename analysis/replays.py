"""The files that `mode=replay` leaves in a run folder."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from analysis.reader import InputError, Row

FORMAT_VERSION = 1
FOLDER = "replays"

_FIELDS = ("episode", "kind", "step", "checksum", "before", "after", "notes")


def checksum(rows: Iterable[Row]) -> int:
    """A checksum of an episode's replies. Ids are not enough, since a repeated step reuses them."""
    return zlib.crc32(json.dumps([row["output"] for row in rows]).encode())


def read_replays(run_folder: Path) -> dict[str, list[dict[str, Any]]]:
    """A run's replays by episode id, oldest first."""
    replays: dict[str, list[dict[str, Any]]] = {}
    for path in sorted(run_folder.glob(f"{FOLDER}/*.json"), key=lambda file: file.stat().st_mtime):
        replay = read_replay(path)
        replays.setdefault(replay["episode"], []).append(replay)
    return replays


def read_replay(path: Path) -> dict[str, Any]:
    try:
        replay = json.loads(path.read_bytes())
        if (version := replay.pop("format_version")) > FORMAT_VERSION:
            raise InputError(f"{path} has the newer format {version}: upgrade agent-trainer")
        return replay | {name: replay[name] for name in _FIELDS}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a replay ({error!r}): remove it") from error
