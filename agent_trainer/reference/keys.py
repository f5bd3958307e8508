"""The config keys, with the explanations that stand beside them in the YAML files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from agent_trainer.config.identity import affects
from agent_trainer.config.overrides import CONFIG_DIR

TASK_PREFIX = "tasks.<name>."

# A key is defined by its first comment in this order. A later one gives a preset's reason.
_GROUPS = ("model", "algo", "sampler", "cluster", "experiment", "env")
_ALWAYS_CHOSEN = ("sampler", "cluster")  # Every preset of these groups has all the group's keys.
_NAME_THE_RUN = ("mode", "run.name", "run.dir")


@dataclass(frozen=True)
class Key:
    """One key. Each environment has keys of its own, so two may have the same name."""

    name: str
    default: str  # As it is written. It is empty for a key that only holds other keys.
    meaning: str
    preset: str | None  # The preset that brings the key, as in `algo=ppo`, if it needs one.

    @property
    def meaning_with_preset(self) -> str:
        return f"with {self.preset}: {self.meaning}" if self.preset else self.meaning

    @property
    def may_change_on_resume(self) -> bool:
        """Whether a training command with another value still means the same run."""
        return not affects(self.name, "train") and self.name not in _NAME_THE_RUN


def all_keys() -> list[Key]:
    keys = [*_commented(CONFIG_DIR / "config.yaml", "", None)]
    keys += _commented(CONFIG_DIR / "task.yaml", TASK_PREFIX, None)
    for group in _GROUPS:
        for file in sorted((CONFIG_DIR / group).glob("*.yaml")):
            is_global = file.read_text(encoding="utf-8").startswith("# @package _global_")
            preset = None if group in _ALWAYS_CHOSEN else f"{group}={file.stem}"
            found = _commented(file, "" if is_global else f"{group}.", preset)
            defined = {key.name for key in keys}
            keys += (
                key
                for key in found
                if (group == "env" if key.name.startswith("env.") else key.name not in defined)
            )
    return keys


def _commented(file: Path, prefix: str, preset: str | None) -> Iterator[Key]:
    text = file.read_text(encoding="utf-8")
    lines = text.splitlines()
    for name, line in _key_lines(yaml.compose(text), prefix):
        setting, _, comment = lines[line].partition("  # ")
        if comment:
            yield Key(name, setting.partition(":")[2].strip(), comment, preset)


def _key_lines(mapping: Any, prefix: str) -> Iterator[tuple[str, int]]:
    for key, value in mapping.value:
        yield prefix + key.value, key.start_mark.line
        if isinstance(value, yaml.MappingNode):
            yield from _key_lines(value, f"{prefix}{key.value}.")
