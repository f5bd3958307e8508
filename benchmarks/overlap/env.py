"""Sokoban behind a slow service."""

import random
import time
from typing import Any

from envs.sokoban import SokobanEnv


class SlowSokoban(SokobanEnv):
    """A step waits a log-normal time. With `spread=1`, one in 100 takes ten times the median."""

    own_process = True

    def __init__(self, median_seconds: float, spread: float = 1.0, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._median_seconds, self._spread = median_seconds, spread

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        self._history = str(seed)
        return super().reset(seed=seed, options=options)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self._history += action  # The same moves on the same board wait as long in every run.
        time.sleep(
            self._median_seconds * random.Random(self._history).lognormvariate(0, self._spread)
        )
        return super().step(action)
