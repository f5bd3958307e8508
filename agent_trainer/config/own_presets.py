"""The presets of `--config-dir`. We copy them, as Hydra misses a header after a BOM or `---`."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from agent_trainer.errors import UserError
from envs.files import MAX_SETTINGS_MIB, read_text


def add_presets(source: Path, groups: Iterable[str], target: Path, reserved: Path) -> None:
    """Copies the user's presets into `target`, which holds a copy of the built-in ones.

    A preset with the name of one in `reserved` is refused, unless it has the same contents. For
    any other name the user's file wins, since it may be older than the built-in preset.
    """
    if not source.is_dir():
        raise UserError(f"--config-dir {source} is not a folder")
    _keep_base_for_the_demos(target)
    taken = set()
    files = [file for group in groups for file in sorted((source / group).glob("*.y*ml"))]
    for file in (file for file in files if not file.name.startswith(".")):
        name, text = file.relative_to(source).with_suffix(".yaml"), _read(file)
        if name in taken:
            raise UserError(f"{file} has the name of another preset beside it: rename one")
        taken.add(name)
        if not (reserved / name).exists():
            (target / name).write_text(re.sub(r"\A--- *\n", "\n", text), encoding="utf-8")
        elif yaml.safe_load(text) not in (_parsed(reserved / name), _parsed(target / name)):
            raise UserError(f"{file} has the name of a built-in preset: rename it")


def limits_set_by(experiment: str, source: Path) -> set[str]:
    """The `rollout` keys set by one of the user's experiments, or by those that it builds on."""
    file = next((source / "experiment").glob(f"{experiment}.y*ml"), None)
    preset = (_parsed(file) if file else None) or {}
    parents = (entry for entry in preset.get("defaults") or () if isinstance(entry, str))
    inherited = (limits_set_by(parent.rpartition("/")[2], source) for parent in parents)
    return set(preset.get("rollout") or ()).union(*inherited)


def _keep_base_for_the_demos(folder: Path) -> None:
    """Keeps the demos on our `base` experiment, even if the user has one of that name."""
    if (demo := folder / "demo.yaml").exists():
        shutil.copyfile(folder / "experiment" / "base.yaml", folder / "built_in_base.yaml")
        demo.write_text(demo.read_text().replace("/experiment/base", "/built_in_base"))


def _parsed(file: Path) -> Any:
    return yaml.safe_load(_read(file))


def _read(file: Path) -> str:
    try:
        return read_text(file, MAX_SETTINGS_MIB)
    except ValueError as error:
        raise UserError(str(error)) from error
