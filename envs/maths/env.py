"""One problem, one answer."""

import importlib.util
import re
from typing import Any

from envs.base import Outcome, TextEnv, verdict
from envs.maths.problems import read_problems

_MAX_ANSWER_CHARACTERS = 500


class MathsEnv(TextEnv):
    """`config/env/maths.yaml` explains the arguments."""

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
        self._expected = _parse(self._answer)
        if not self._expected:  # Or every reply would be scored as wrong.
            raise ValueError(f"math-verify cannot read the answer {self._answer!r}: correct it")
        return problem["problem"], {"problem_id": name, "state_key": name, "success": False}

    def step(self, action: str) -> Outcome:
        import math_verify

        if len(action) > _MAX_ANSWER_CHARACTERS:
            return verdict(False, valid=False)
        return verdict(bool(math_verify.verify(self._expected, _parse(action))))

    def optimal_action(self) -> str:
        return self._answer


def _parse(answer: str) -> list[Any]:
    """The whole text is the answer, so that a list of guesses is not searched for a right one."""
    import math_verify

    bare = re.sub(r"(?<!\\)\$|\\[()\[\]]", "", answer).strip()
    if bare.startswith("\\boxed{") and bare.endswith("}") and bare.count("\\boxed") == 1:
        bare = bare.removeprefix("\\boxed{")[:-1]
    return math_verify.parse(f"\\boxed{{{bare}}}", [math_verify.LatexExtractionConfig()])
