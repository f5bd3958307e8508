"""Write code until its tests pass."""

from collections.abc import Mapping
from typing import Any

from envs.base import StepResult, TextEnv
from envs.coding import judge
from envs.coding.problems import read_problems
from envs.coding.sandbox import Sandbox


class SandboxedEnv(TextEnv):
    """What the code and the workspace environments share. Their presets explain the arguments."""

    in_thread = True
    example: Mapping[str, str]
    template: str

    def __init__(
        self,
        data: str | None = None,
        subset: str | None = None,
        split: str = "train",
        prompt: str | None = None,
        sandbox: str = "bubblewrap",
        python: str | None = None,
        seconds: float = 10,
        memory_mb: int = 1024,
        processes: int = 64,
    ) -> None:
        if not data:
            raise ValueError("data must name a JSONL, CSV or Parquet file, or a hub dataset")
        super().__init__(prompt or self.template)
        self._source = (str(data), subset, split)
        self._sandbox = Sandbox(sandbox, python, seconds, memory_mb, processes)

    def problems(self) -> list[dict[str, str]]:
        return [dict(self.example)] if self._source[0] == "example" else self._read()

    def _read(self) -> list[dict[str, str]]:
        raise NotImplementedError

    def _begin(self, seed: int | None, options: dict[str, Any] | None) -> dict[str, Any]:
        super().reset(seed=seed)
        if (problem := (options or {}).get("problem")) is None:
            listed = self.problems()
            problem = listed[self.np_random.integers(len(listed))]
        self._problem = problem
        return {"problem_id": problem["id"], "state_key": problem["id"], "success": False}


class CodeEnv(SandboxedEnv):
    example, template = judge.EXAMPLE, "code"

    def preflight(self) -> None:
        judge.preflight(self._sandbox)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        info = self._begin(seed, options)
        return self._problem["question"], info

    def step(self, action: str) -> StepResult:
        verdict = judge.judge(self._sandbox, judge.code_in(action), self._problem["test"])
        observation = "Passed." if verdict.passed else f"The tests failed:\n{verdict.failure}"
        info = {"success": verdict.passed, "state_key": [self._problem["id"], observation]}
        return observation, float(verdict.passed), verdict.passed, False, info

    def _read(self) -> list[dict[str, str]]:
        return read_problems(*self._source)
