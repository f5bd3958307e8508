"""What the user asked for, before any preset is applied. A run stores it to be found again."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent_trainer.config import compose, identity
from agent_trainer.config.schema import Config
from agent_trainer.seeds import derive_seed
from agent_trainer.user_code.given import Given

_CHOICES_OF_PLACE = ("cluster", "sampler")  # Config groups whose presets change no result.


@dataclass(frozen=True)
class Command:
    overrides: tuple[str, ...]
    config_dir: str | None = None
    # Values passed from Python, by config key.
    objects: Mapping[str, Any] = field(default_factory=dict)
    resume: bool = False  # Whether to resume a run although those objects have changed.

    @property
    def hooks(self) -> list[Given]:
        """The objects that are code, such as functions and toolboxes, and not rows."""
        values = (one for v in self.objects.values() for one in (v if isinstance(v, list) else [v]))
        givens = (one for one in values if isinstance(one, Given))
        return [one for one in givens if not isinstance(one.value, list | Mapping)]

    def config(self) -> Config:
        return compose.load_config(self.overrides, self.config_dir, self.objects)

    def first_release_config(self) -> Config:
        """What the command meant under the presets of the first release."""
        return compose.load_config(
            self.overrides, self.config_dir, self.objects, first_release=True
        )

    def signature(self, mode: str) -> dict[str, Any]:
        """The part of the command that decides a result of this mode, in any order or spelling."""
        pairs = (override.lstrip("+").partition("=") for override in self.overrides)
        settings = {
            key: value
            for key, _, value in pairs
            if key == "run.name" or (identity.affects(key, mode) and key not in _CHOICES_OF_PLACE)
        }
        return {
            "settings": settings | identity.apart_from_objects(self.objects),
            "config_dir": self.config_dir and str(Path(self.config_dir).expanduser().resolve()),
            "variables": self._variables_digest(),
        }

    def _variables_digest(self) -> int:
        """A digest of the environment variables that overrides or presets read by `oc.env`.

        The jobs of a SLURM array may differ only in such a variable.
        """
        files = Path(self.config_dir).expanduser().rglob("*.y*ml") if self.config_dir else ()
        texts = [*self.overrides, *(f.read_text(errors="ignore").replace("\0", "") for f in files)]
        names = {name for text in texts for name in re.findall(r"oc\.env:\s*['\"]?(\w+)", text)}
        return derive_seed(*(f"{name}={os.environ.get(name)}" for name in sorted(names)))
