"""A whole environment: guess a number from hints. It uses nothing of agent-trainer's.

python main.py experiment=pomdp_smollm2 env=custom env.id=examples/guess.py:Guess warm_start.steps=0 rollout.require_think=false rollout.max_reply_tokens=12 rollout.max_turns=2 rollout.groups_per_step=8 rollout.temperature=1.0 run.steps=20
"""  # noqa: E501

from typing import Any

import gymnasium


class Guess(gymnasium.Env[str, str]):
    observation_space = action_space = gymnasium.spaces.Text(100)
    system_prompt = "Guess my number."

    def __init__(self, largest: int = 3) -> None:  # Arguments become keys under env.
        self.largest = largest
        # A very small model keeps to the format only if it can copy it.
        answers = " ".join(f"<answer>{n}</answer>" for n in range(1, largest + 1))
        self.question = f"Repeat exactly one of these: {answers}"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.secret = int(self.np_random.integers(1, self.largest + 1))
        return self.question, {"success": False}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        if not action.isdecimal():
            return "That is not a number.", 0.0, False, False, {"invalid_action": True}
        if int(action) == self.secret:
            return "Right.", 1.0, True, False, {"success": True}
        hint = "higher" if int(action) < self.secret else "lower"
        return f"My number is {hint} than {action}. {self.question}", -0.1, False, False, {}
