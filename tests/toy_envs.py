"""Environments as a user would write them, well and badly."""

import itertools
import os
import signal
import time
import zlib
from pathlib import Path

import gymnasium
import numpy as np

from envs.sokoban import SokobanEnv


class Bare(gymnasium.Env):
    """Nothing optional. It ends after `length` steps, and pays 1 for the action `a`."""

    observation_space = action_space = gymnasium.spaces.Text(100)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.seed, self.options, self.steps = seed, options, 0
        return self.observe(), {}

    def observe(self):
        return f"state {self.steps}"

    def step(self, action):
        self.steps += 1
        return self.observe(), float(action == "a"), self.steps >= self.length, False, {}


class Taught(Bare):
    system_prompt = "Say a."

    def legal_actions(self):
        return ["a", "b"]

    def teacher(self):
        return f"<think></think><answer>{'ab'[self.seed % 2]}</answer>"

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return observation, reward, terminated, truncated, {"success": terminated and action == "a"}


class Curt(Taught):
    def teacher(self):
        return "<answer>a</answer>"


class Listed(Taught):
    def problems(self):
        return [{"id": f"p{n}"} for n in range(7)]


class OddInfo(Taught):
    def step(self, action):
        *result, info = super().step(action)
        odd = {"text": "a\u2028b", "array": np.arange(2), "scalar": np.float32(0.5), "nan": np.nan}
        return *result, odd | {"success": np.bool_(info["success"]), 3: {1}}


class Scored(Bare):
    def score_reply(self, reply):
        return {"length": -0.01 * len(reply)}

    def step(self, action):
        return "next", 1.0, False, True, {"reward_breakdown": {"named": 0.75}}


class Growing(Bare):
    def observe(self):
        return "word " * (2000 if self.steps == 2 else 1)


class Faulty(Taught):
    """Goes wrong in its second step, for one seed in `one_in`."""

    def __init__(self, fault="raise", one_in=1, own_process=False):
        super().__init__()
        self.fault, self.one_in, self.own_process = fault, one_in, own_process

    def step(self, action):
        if self.steps == 0 or self.seed % self.one_in:
            return super().step(action)
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "die":
            os._exit(1)
        if self.fault == "raise":
            raise KeyError("lost")
        return (
            ("", np.nan, False, False, {}) if self.fault == "reward" else (7, 0, False, False, {})
        )


class Wearing(Bare):
    """After so many episodes of evaluation, the others fail."""

    played = itertools.count()

    def __init__(self, evaluations):
        super().__init__(length=1)
        self.evaluations = evaluations

    def reset(self, *, seed=None, options=None):
        if options["split"] == "eval" and next(self.played) >= self.evaluations:
            raise ConnectionError("gone")
        return super().reset(seed=seed, options=options)


class Terminating(Bare):
    """Its process gets SIGTERM while it scores the model's first reply."""

    scored = itertools.count()

    def score_reply(self, reply):
        if reply != "(a reply)" and not next(self.scored):
            signal.raise_signal(signal.SIGTERM)
        return 0


class WordySokoban(SokobanEnv):
    """Pays by the letter, so that even the replies of random weights differ in reward."""

    def score_reply(self, reply):
        return 0.01 * len(reply)


class Lottery(Bare):
    """Any two replies differ in reward, so any model gets a gradient."""

    def score_reply(self, reply):
        return zlib.crc32(reply.encode()) / 2**32


class Paced(Lottery):
    """Every step takes a while. The problem named `slow` waits for as long as `gate` is absent."""

    own_process = True

    def __init__(self, gate=None, slow=None, count=60):
        super().__init__(length=1)
        self.gate, self.slow, self.count = gate, slow, count

    def problems(self):
        return [{"id": f"p{n}"} for n in range(self.count)]

    def score_reply(self, reply):
        while self.gate and not Path(self.gate).exists() and self.slow in (None, self.name):
            time.sleep(0.02)
        time.sleep(0.02)
        return super().score_reply(reply)

    @property
    def name(self):
        return self.options["problem"]["id"]


class Tidy(Bare):
    """It leaves a file for as long as it is open, and its reset takes a moment."""

    own_process = True

    def __init__(self, marker):
        super().__init__()
        self.marker = Path(marker)

    def reset(self, **arguments):
        self.marker.touch()
        time.sleep(0.2)
        return super().reset(**arguments)

    def close(self):
        self.marker.unlink(missing_ok=True)
