"""`origin.json`: the commands that made a run, and digests of the files that they named."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from pydantic import TypeAdapter

from agent_trainer.errors import UserError, one_line
from agent_trainer.store.run_folder import RunFolder

FORMAT_VERSION = 1
_FILE = "origin.json"


@dataclass(frozen=True)
class Origin:
    commands: list[dict[str, Any]] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)  # A digest for each file's path.
    first_release: bool = False  # Whether the first release, which had no such file, began the run.

    @classmethod
    def read(cls, folder: RunFolder) -> "Origin":
        if not (path := folder.path / _FILE).exists():
            return cls(first_release=(folder.path / "config.yaml").exists())
        try:
            record = json.loads(path.read_bytes())
            if (version := record.pop("format_version")) <= FORMAT_VERSION:
                return TypeAdapter(cls).validate_python(record)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({one_line(error)[:200]}): remove it") from error
        raise UserError(f"{path} has the newer format {version}: upgrade agent-trainer")

    def write(self, folder: RunFolder) -> None:
        record = {"format_version": FORMAT_VERSION, **asdict(self)}
        folder.staging.write(folder.path / _FILE, [json.dumps(record, indent=1), "\n"])

    def changed_inputs(self, now: dict[str, str]) -> list[str]:
        return [name for name, digest in now.items() if self.inputs.get(name, digest) != digest]
