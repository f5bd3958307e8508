"""One problem, one answer."""

import importlib.util
from typing import Any

from envs.base import StepResult, TextEnv, verdict
from envs.maths.answers import MAX_ANSWER_CHARACTERS, is_right
from envs.maths.problems import fault_of_problem, read_problems


class MathsEnv(TextEnv):
    """`config/env/maths.yaml` explains the arguments."""

    _uses_signals = True  # For the time limit on comparing answers.

    def __init__(
        self,
        data: str | None = None,
        subset: str | None = None,
        split: str = "train",
        prompt: str = "maths",
    ) -> None:
        if not data:
            raise ValueError("data must name a JSONL, CSV or Parquet file, or a hub dataset")
        if importlib.util.find_spec("math_verify") is None:
            raise ValueError("math-verify is not installed: install the extra named maths")
        super().__init__(prompt)
        self._source = (str(data), subset, split)

    def problems(self) -> list[dict[str, str]]:
        return read_problems(*self._source)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        if (problem := (options or {}).get("problem")) is None:
            listed = self.problems()
            problem = listed[self.np_random.integers(len(listed))]
        self._answer, name = problem["answer"], problem["id"]
        if fault := fault_of_problem(problem["problem"], self._answer):
            raise ValueError(f"{problem.get('place', 'the problem')} {fault}")
        return problem["problem"], {"problem_id": name, "state_key": name, "success": False}

    def step(self, action: str) -> StepResult:
        if len(action) > MAX_ANSWER_CHARACTERS:
            return verdict(False, valid=False)
        return verdict(is_right(self._answer, action))

    def optimal_action(self) -> str:
        return self._answer
