"""A user's own environments. The stored challenger run plays `Parity` and `SetParity`."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

from envs.challenge import Challenge, Rejected


class Text(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(100)


class Bare(Text):
    """It has none of the optional parts."""

    def reset(self, *, seed=None, options=None):
        return "Say anything.", {"seed": seed, "split": options["split"]}

    def step(self, action):
        return "Done.", 0.5, True, False, {}


if "BlackBoxBare-v0" not in gymnasium.registry:
    gymnasium.register("BlackBoxBare-v0", entry_point=Bare)


class Climb(Text):
    """It has every optional part but `remember`, which `Forgetful` adds."""

    def __init__(self, top=3, needs=None):
        self.top, self.needs = top, needs

    def preflight(self):
        if self.needs and not Path(self.needs).exists():
            raise RuntimeError("The ladder is missing.")

    def problems(self):
        return [{"id": name} for name in "abcdefgh"]

    def reset(self, *, seed=None, options=None):
        self.name, self.rung = options["problem"]["id"], 0
        self.system_prompt = f"Climb ladder {self.name}."
        extras = {"split": options["split"], "array": np.arange(2), "nan": float("nan")}
        return "Rung 0.", self.info(problem_id=f"ladder-{self.name}", pid=os.getpid(), **extras)

    def info(self, **more):
        return {"success": self.rung == self.top, "state_key": self.rung, **more}

    def step(self, action):
        if action == "rest":
            return f"Rung {self.rung}.", 0.0, False, False, self.info()
        if action == "quit":
            return "Gone.", 0.0, False, True, self.info()
        if action != "up":
            return f"Rung {self.rung}.", 0.0, False, False, self.info(invalid_action=True)
        self.rung += 1
        info = self.info(reward_breakdown={"height": 0.75})
        return f"Rung {self.rung}.", 1.0, self.rung == self.top, False, info

    def legal_actions(self):
        return ["up", "rest"]

    def teacher(self):
        return "<think>The top is above.</think><answer>up</answer>"

    def optimal_action(self):
        return None if self.name == "b" and self.rung else "up"

    def score_reply(self, reply):
        return {"style": 0.125 if reply.startswith("<think>") else 0.0}


class Forgetful(Climb):
    def remember(self, reply):
        return f"I wrote {len(reply)} characters on rung {self.rung}."


class InProcess(Climb):
    own_process = True


class InThread(Climb):
    in_thread = True


class Faulty(Climb):
    """The ladders named in `broken` fail in the given way."""

    def __init__(self, fault, broken="c"):
        super().__init__()
        self.fault, self.broken = fault, broken

    def score_reply(self, reply):
        """Unlike `step`, this is called whatever the model writes."""
        if self.name in self.broken and self.fault == "raises":
            raise RuntimeError("The rung broke.")
        if self.name in self.broken and self.fault == "hangs":
            time.sleep(600)
        return float("nan") if self.name in self.broken else 0.0


class Parity(Text):
    system_prompt = "Is it odd or even?"

    def __init__(self, largest=9):
        self.largest = largest

    def reset(self, *, seed=None, options=None):
        problem = options.get("problem") or {"number": seed % (self.largest + 1)}
        self.number = problem["number"]
        return f"Number {self.number}", {"success": False, "number": self.number}

    def step(self, action):
        solved = action == ("odd" if self.number % 2 else "even")
        return "Done.", float(solved), True, False, {"success": solved}

    def legal_actions(self):
        return ["odd", "even"]

    def teacher(self):
        return f"<answer>{'odd' if self.number % 2 else 'even'}</answer>"


class SetParity(Challenge):
    def __init__(self, largest=9):
        self.largest, self.system_prompt = largest, "Set a task."

    def prompt(self):
        return f"Name a number up to {self.largest}."

    def parse(self, answer):
        if not (answer.isascii() and answer.isdecimal()):
            raise Rejected("no_number")
        return int(answer)

    def validate(self, proposal):
        if proposal > self.largest:
            raise Rejected("too_large")
        return proposal

    def problem(self, proposal):
        return {"id": f"n{proposal}", "number": proposal}

    def teacher(self):
        """A third of its numbers are too large."""
        return f"<answer>{self.np_random.integers((self.largest + 1) * 3 // 2)}</answer>"
