"""A whole environment: guess a number from hints. It uses nothing of agent-trainer's.

python main.py experiment=pomdp_smollm2 env=custom env.id=examples/guess.py:Guess warm_start.steps=0 rollout.max_turns=4 rollout.history_turns=null
"""  # noqa: E501

from typing import Any

import gymnasium


class Guess(gymnasium.Env[str, str]):
    observation_space = action_space = gymnasium.spaces.Text(100)
    system_prompt = (
        "Find my number. Reply in this form: <think>I try the middle.</think><answer>5</answer>"
    )

    def __init__(self, largest: int = 10) -> None:  # Arguments become keys under env.
        self.largest = largest

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.secret = int(self.np_random.integers(1, self.largest + 1))
        return f"My number is from 1 to {self.largest}.", {"success": False}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not action.isdecimal():
            return "That is not a number.", 0.0, False, False, {"invalid_action": True}
        if int(action) == self.secret:
            return "Right.", 1.0, True, False, {"success": True}
        hint = "higher" if int(action) < self.secret else "lower"
        return f"My number is {hint} than {action}.", -0.1, False, False, {}
