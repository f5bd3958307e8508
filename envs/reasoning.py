"""Any generator of the reasoning-gym package, as a task of one turn."""

import importlib.util
import json
from functools import lru_cache
from typing import Any

from envs.base import StepResult, TextEnv, draw_in_split, verdict

_PROBLEMS = 100_000  # They are made on demand.


class ReasoningGymEnv(TextEnv):
    """`config/env/reasoning_gym.yaml` explains the arguments."""

    def __init__(
        self,
        generator: str = "chain_sum",
        options: dict[str, Any] | None = None,
        prompt: str = "question",
    ) -> None:
        super().__init__(prompt)
        self._generator = generator
        self._problems = _dataset(generator, json.dumps(options or {}))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._entry, name = draw_in_split(self._draw, lambda entry: entry["question"], options)
        return self._entry["question"], {"problem_id": name, "state_key": name, "success": False}

    def step(self, action: str) -> StepResult:
        if self._generator == "game_of_life_halting":  # Its own scorer accepts every answer.
            return verdict(action.strip().casefold() == self._entry["answer"].casefold())
        try:
            score = float(self._problems.score_answer(action, self._entry))
        except (ValueError, TypeError):  # A few scorers raise on an answer that they cannot read.
            self._problems.score_answer(self._entry["answer"], self._entry)  # Unless it is broken.
            return verdict(False, valid=False)
        return verdict(score >= 1, reward=score)

    def optimal_action(self) -> str | None:
        """The gold answer. None for generators that can only check an answer."""
        return self._entry["answer"]

    def _draw(self) -> dict[str, Any]:
        return self._problems[int(self.np_random.integers(_PROBLEMS))]


@lru_cache(maxsize=16)
def _dataset(generator: str, options: str) -> Any:
    if importlib.util.find_spec("reasoning_gym") is None:
        raise ValueError("reasoning-gym is not installed: install the extra named reasoning-gym")
    from reasoning_gym import factory

    if generator not in factory.DATASETS:
        names = ", ".join(sorted(factory.DATASETS))
        raise ValueError(f"there is no generator {generator!r}. Choose from {names}")
    return factory.create_dataset(generator, seed=0, size=_PROBLEMS, **json.loads(options))
