"""The presets, with the comments that open their files."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from agent_trainer.config.compose import presets
from agent_trainer.config.overrides import CONFIG_DIR


@dataclass(frozen=True)
class Preset:
    group: str
    name: str
    file: Path

    @property
    def choice(self) -> str:
        """As it is written in a command."""
        return f"{self.group}={self.name}"

    @property
    def description(self) -> str:
        lines = self.file.read_text(encoding="utf-8").splitlines()
        comments = itertools.takewhile(lambda line: line.startswith("#"), lines)
        return " ".join(line.removeprefix("# ") for line in comments if "@package" not in line)


def all_presets() -> list[Preset]:
    return [
        Preset(group, name, CONFIG_DIR / group / f"{name}.yaml")
        for group, names in presets().items()
        for name in names
    ]
