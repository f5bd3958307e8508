"""A task whose true values can be computed, and a player with known chances to play it."""

import itertools
import random
import re

import gymnasium

# The paths at which an episode ends, and whether each wins. They differ in length.
ENDS = {"b": False, "aa": True, "abb": False, "abaa": True, "abab": False}
CHANCE_OF_A = {"": 0.8, "a": 0.3, "ab": 0.7, "aba": 0.45}
SETTINGS = [
    *("env=custom", f"env.id={__file__}:Paths", "rollout.reply_format=raw"),
    *("rollout.max_turns=4", "rollout.history_turns=0", "rollout.max_processes=0"),
]


class Paths(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(64)

    def reset(self, *, seed=None, options=None):
        self.path = ""
        return self.observation(), {}

    def step(self, action):
        self.path += "a" if action == "a" else "b"
        info = {"success": ENDS.get(self.path, False)}
        return self.observation(), reward(self.path), self.path in ENDS, False, info

    def observation(self):
        return f"at [{self.path}]"


class Restless(Paths):
    """From its second turn on, it shows something that its seed does not decide."""

    calls = itertools.count()

    def observation(self):
        return super().observation() + (f" call {next(self.calls)}" if self.path else "")


class Lucky(Paths):
    def observation(self):
        return f"{super().observation()} luck {random.randrange(10**6)}"


class Slippery(Paths):
    """Each move turns into the other one with a chance of 0.3."""

    def __init__(self, generator="own"):
        self.generator = generator

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return super().reset()

    def step(self, action):
        slips = (self.np_random if self.generator == "own" else random).random() < 0.3
        return super().step("ba"[action == "b"] if slips else action)


def reward(path):
    return float(ENDS.get(path, False)) - 0.1 * path.endswith("b")


def reply(prompt, seed):
    path = re.findall(r"at \[(\w*)\]", prompt)[-1]
    return "a" if random.Random(seed).random() < CHANCE_OF_A[path] else "b"


def endings(path="", chances=CHANCE_OF_A):
    """Each way to go on from a path to the end, with its chance."""
    if path in ENDS:
        return [(path, 1.0)]
    moves = (("a", chances[path]), ("b", 1 - chances[path]))
    return [(end, p * rest) for move, p in moves for end, rest in endings(path + move, chances)]


def chance_of_success(path):
    return sum(chance for end, chance in endings(path) if ENDS[end])


def path_of(episode):
    return "".join(turn.output for turn in episode.turns)
