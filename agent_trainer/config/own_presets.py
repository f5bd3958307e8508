"""The presets of `--config-dir`, as clean copies: Hydra misses a header after a BOM or `---`."""

import re
from collections.abc import Iterable
from pathlib import Path

from agent_trainer.errors import UserError
from envs.files import MAX_SETTINGS_MIB, read_text


def copy_presets(source: Path, groups: Iterable[str], built_in: Path, target: Path) -> None:
    if not source.is_dir():
        raise UserError(f"--config-dir {source} is not a folder")
    files = [file for group in groups for file in sorted((source / group).glob("*.y*ml"))]
    for file in (file for file in files if not file.name.startswith(".")):
        name = file.relative_to(source).with_suffix(".yaml")
        try:
            text = read_text(file, MAX_SETTINGS_MIB)
        except ValueError as error:
            raise UserError(str(error)) from error
        if (built_in / name).exists() and text != read_text(built_in / name, MAX_SETTINGS_MIB):
            raise UserError(f"{file} has the name of a built-in preset: rename it")
        if (target / name).exists():
            raise UserError(f"{file} has the name of another preset beside it: rename one")
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_text(re.sub(r"\A--- *\n", "\n", text), encoding="utf-8")
