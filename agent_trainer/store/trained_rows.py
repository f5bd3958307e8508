"""`trained_rows.json`: a hash of each training row, to warn if one is later evaluated on."""

import json
from collections.abc import Set
from pathlib import Path

from agent_trainer.errors import UserError, one_line
from agent_trainer.store.run_folder import RunFolder

FORMAT_VERSION = 1
_FILE = "trained_rows.json"


def read_trained_rows(run_folder: Path) -> set[int]:
    """The hashes of the rows that a run trained on. It is empty for a run with no dataset."""
    if not (path := run_folder / _FILE).exists():
        return set()
    try:
        record = json.loads(path.read_bytes())
        if (version := record["format_version"]) <= FORMAT_VERSION:
            return {int(text, 16) for text in record["hashes"]}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({one_line(error)[:200]}): remove it") from error
    raise UserError(f"{path} has the newer format {version}: upgrade agent-trainer")


def add_trained_rows(folder: RunFolder, hashes: Set[int]) -> None:
    if not hashes <= (known := read_trained_rows(folder.path)):
        record = {
            "format_version": FORMAT_VERSION,
            "hashes": [f"{one:x}" for one in sorted(known | hashes)],
        }
        folder.staging.write(folder.path / _FILE, [json.dumps(record), "\n"])
