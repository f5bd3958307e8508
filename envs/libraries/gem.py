"""Any environment of GEM: its games, and its questions of one turn."""

import difflib
import logging
import random
from typing import Any
from unittest import mock

import gymnasium

from envs.base import StepResult, draw_in_split
from envs.libraries import require, without_reasoning

_FORMAT_ERROR_REWARD = -0.1  # What every game of GEM pays for a reply that it cannot read.
# The first accepts every answer, and the second raises on a reply that it cannot read.
_WRONGLY_SCORED = ("rg:game_of_life_halting", "rg:prime_factorization")


class GemEnv(gymnasium.Env[str, str]):
    """`config/env/gem.yaml` explains the arguments."""

    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        with mock.patch.object(logging, "basicConfig"):  # Its import would make all logs verbose.
            gem = require("gem", "gem")
        if name not in (known := gem.envs.registration.ENV_REGISTRY):
            [nearest] = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise ValueError(f"GEM has no environment {name}. Did you mean env.id={nearest}?")
        if name in _WRONGLY_SCORED:
            fix = f"env=reasoning_gym env.generator={name.removeprefix('rg:')}"
            raise ValueError(f"GEM does not score {name} rightly: use {fix}")
        self._env, self._is_game = gem.make(name, **options or {}), name.startswith("game:")
        self.reusable = not name.startswith(("game:", "rg:"))  # The others load a dataset.
        if name.startswith(("rg:", "math:")):  # Only a box is scored, which no question says.
            self.system_prompt = r"Give your final answer inside \boxed{}."
        if (
            self._is_game
            and type(self._env).sample_random_action is not gem.Env.sample_random_action
        ):
            self.legal_actions, self.teacher = self._one_random_action, self._random_action

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        if self._is_game:
            self.system_prompt, info = self._start()
            return info.get("suffix") or "Make your move.", {"success": False}
        # A seed picks one of finitely many questions, so it is the questions that are split.
        (question, info), name = draw_in_split(self._start, lambda opening: opening[0], options)
        return _with_suffix(question, info), {"problem_id": name, "success": False}

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self._env.step(without_reasoning(action))
        # GEM has no flag for success. Its games pay for progress too, and congratulate a winner.
        solved = observation.startswith("Congratulations") if self._is_game else reward >= 1
        notes = {"success": solved, "invalid_action": reward == _FORMAT_ERROR_REWARD}
        return _with_suffix(observation, info), reward, terminated, truncated, notes

    def _start(self) -> tuple[str, dict[str, Any]]:
        return self._env.reset(int(self.np_random.integers(2**32)))

    def _one_random_action(self) -> list[str]:
        """GEM lists no moves, but can draw one."""
        return [self._random_action()]

    def _random_action(self) -> str:
        """Draws a move, and restores the global random state, on which the game itself depends."""
        state = random.getstate()
        random.seed(int(self.np_random.integers(2**63)))
        try:
            return self._env.sample_random_action()
        finally:
            random.setstate(state)


def _with_suffix(observation: str, info: dict[str, Any]) -> str:
    return "\n".join(filter(None, [observation, info.get("suffix")]))
