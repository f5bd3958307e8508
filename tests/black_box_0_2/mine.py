"""A user's own code. The tests import it, and also name its parts as `mine.py:name`."""

import zlib
from contextlib import asynccontextmanager

import gymnasium

import agent_trainer as at


def luck(text):
    """A number from 0 to 1, so that the replies of an untrained model get different rewards."""
    return zlib.crc32(text.encode(errors="replace")) / 2**32


def even(completions, answer, **columns):
    return [float(int(number) % 2 == 0) for number in answer]


def lucky(prompts, completions, **columns):
    return [luck(text) for text in completions]


def plus_one(group):
    return [episode.score + 1 for episode in group.episodes]


def reinforce(inputs):
    inputs.log_metric("clip", 0 * inputs.logprobs + inputs.settings.clip_low)
    return -inputs.advantages * inputs.logprobs


class Counting(at.Source):
    groups = 0

    async def group(self, index):
        self.groups += 1
        return await super().group(index)

    def metrics(self):
        return {"groups": self.groups}

    def state_dict(self):
        return {"groups": self.groups}

    def load_state_dict(self, state):
        self.groups = state["groups"]


async def twice(problem, policy):
    await policy.chat(problem["prompt"])
    await policy.chat("Again.")
    return int(problem["answer"])


def multiply(a: int, b: int) -> int:
    """Multiplies.

    Args:
        a: A factor.
        b: Another.
    """
    return a * b


async def jam() -> str:
    """Fails."""
    raise RuntimeError("It jammed.")


async def shout(word: str) -> str:
    """Shouts."""
    return word.upper()


class Megaphone(at.Toolbox):
    @asynccontextmanager
    async def connect(self):
        yield [(at.tool_schema(shout), shout)]


megaphone = Megaphone()


class Counter:
    def reset(self, answer, **columns):
        self.count = int(answer)
        return " Go."

    def add(self, amount: int) -> int:
        """Adds."""
        self.count += amount
        return self.count

    def get_reward(self):
        return self.count


def what_the_tools_did(completions, environments, log_extra, **columns):
    log_extra("messages", completions)
    return [100 * environment.count for environment in environments]


class Quiz(at.Taskset):
    def __init__(self, name, pay):
        self.name, self.pay = name, pay

    def rows(self):
        return [{"question": f"{self.name} {n}?"} for n in range(4)]

    def eval_rows(self):
        return [{"question": f"{self.name} at last?"}]

    async def play(self, problem, policy):
        await policy.chat(problem["question"])
        return at.Outcome(reward=self.pay, success=True)


class Text(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(100)


class Door(Text):
    """Three turns. The word `open` at turn 1 wins, and so does new luck up to that turn."""

    system_prompt = "Say the word."

    def __init__(self, pay=1):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.turn, self.is_open = 0, False
        return "Turn 0.", {"success": False, "seed": seed}

    def legal_actions(self):
        return ["knock"]

    def reseed(self, seed):
        self.is_open |= self.turn <= 1

    def step(self, action):
        info = {}
        if self.turn == 1:
            self.is_open |= action == "open"
            info = {} if self.is_open else {"failure_cause": "wrong word"}
        self.turn += 1
        info["success"] = self.turn == 3 and self.is_open
        return f"Turn {self.turn}.", self.pay * luck(action), self.turn == 3, False, info


class Duel(Text):
    """Each player moves once. The second wins by saying `best`, and otherwise loses."""

    player_names = ("first", "second")
    system_prompt = "Make a move."

    def reset(self, *, seed=None, options=None):
        self.moves = 0
        return "You start.", {"player": "first"}

    def step(self, action):
        self.moves += 1
        if self.moves == 1:
            return "You answer.", 0.0, False, False, {"player": "second"}
        gain = 1 if action == "best" else -1
        info = {"player": "first", "player_rewards": {"first": -gain, "second": gain}}
        return "Over.", 0.0, True, False, info

    def legal_actions(self):
        return ["poor", "best"]


def master(observation, legal_actions):
    return legal_actions[-1]
