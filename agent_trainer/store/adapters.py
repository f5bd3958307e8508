"""Folders that hold an adapter in peft's format, and where the weights beneath one are."""

import json
from pathlib import Path
from typing import Any

from agent_trainer.errors import UserError, one_line

SETTINGS_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
BASE_FOLDER = "base"


def is_adapter(path: str | Path) -> bool:
    """Whether the folder holds only an adapter. With a `config.json` too, it is a whole model."""
    return Path(path, SETTINGS_FILE).is_file() and not Path(path, "config.json").exists()


def adapter_in_place_of(model: Path, dtype: str) -> Path | None:
    """The adapter that a checkpoint's model was merged from, if `dtype` would round it away."""
    adapter = model.parent / "adapter"
    is_merged = model.name == "model" and is_adapter(adapter)
    return adapter if is_merged and dtype == "bfloat16" else None


def adapter_settings(folder: str | Path) -> dict[str, Any]:
    file = Path(folder, SETTINGS_FILE)
    try:
        settings = dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UserError(
            f"cannot read {file}: restore that file. {one_line(error)[:200]}"
        ) from error
    for key, kind in (("r", int), ("lora_alpha", int | float)):
        if not isinstance(settings.get(key, 1), kind):
            raise UserError(f"{file} has {key}: {settings[key]!r}. Write a plain number, such as 8")
    return settings


def base_of(path: str | Path) -> str:
    """The base model that an adapter's folder declares. Any other model is its own base.

    A run's own copy of the base is found in the checkpoint or the run folder, even if they moved.
    """
    if not is_adapter(path):
        return str(path)
    declared = adapter_settings(path).get("base_model_name_or_path")
    if not isinstance(declared, str) or not declared:
        raise UserError(f"{path} names no base: set base_model_name_or_path in its {SETTINGS_FILE}")
    if Path(declared).name == BASE_FOLDER:
        checkpoint = Path(path).resolve().parent
        for owner in (checkpoint, checkpoint.parent.parent):
            if (owner / BASE_FOLDER / "config.json").exists():
                return str(owner / BASE_FOLDER)
    if Path(declared).is_absolute() and not Path(declared).is_dir():
        raise UserError(
            f"{path} is an adapter on the model at {declared}, which is gone: put that back, or "
            f"correct base_model_name_or_path in its {SETTINGS_FILE} and remove checksums.json"
        )
    return declared
