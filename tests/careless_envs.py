"""Environments whose mistakes would give a wrong number, if the trainer let them."""

import asyncio
import itertools
import random
import time

import numpy as np
import torch

from tests.toy_envs import Taught


class Popping(Taught):
    """An episode is won if its list starts empty, and no list does."""

    def __init__(self, stock=()):
        super().__init__(length=1)
        self.stock = stock

    def problems(self):
        return [{"id": n, "left": [1]} for n in range(8)]

    def reset(self, *, seed=None, options=None):
        lists = [options["problem"]["left"], self.stock]
        self.won = not all(lists)
        for own in filter(None, lists):
            own.pop()
        return super().reset(seed=seed, options=options)

    def step(self, action):
        return "", 0.0, True, False, {"success": self.won}


class OnlyWins(Taught):
    """It reports its wins, and says nothing of a loss."""

    def legal_actions(self):
        return ["the long winning move", "another"]

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed, options=options)[0], {}

    def step(self, action):
        return "", 0.0, True, False, {"success": True} if action.endswith("winning move") else {}


class Dice(Taught):
    """It seeds the global generators, and shows a draw of each."""

    def __init__(self, own_process=False, seconds=0):
        super().__init__()
        self.own_process, self.seconds = own_process, seconds

    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        return super().reset(seed=seed, options=options)

    def observe(self):
        time.sleep(self.seconds)
        return draws()


class AsyncDice(Dice):
    async def step(self, action):
        await asyncio.sleep(0.001)
        return super().step(action)


def draws():
    return f"{random.random():.6f} {np.random.rand():.6f} {torch.rand(()):.6f}"


class Unseeded(Taught):
    starts = itertools.count()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed, options=options)
        return f"problem {next(self.starts) % 10}", {}


VALUES = {
    "fraction": 0.1,
    "text": "False",
    "two": 2,
    "undefined": np.nan,
    "one": 1,
    "zero": 0.0,
    "numpy": np.float32(1),
    "tensor": torch.tensor(False),
}


class Claiming(Taught):
    def __init__(self, value):
        super().__init__()
        self.value = VALUES[value]

    def step(self, action):
        return "", 0.0, True, False, {"success": self.value}


class CrashingLate(Taught):
    """Of every four problems one is won and one is lost. The others raise."""

    def score_reply(self, reply):
        if self.seed % 4 > 1 and self.options["split"] == "eval":
            raise IndexError("past the end")
        return 0.0

    def step(self, action):
        if self.seed % 4 > 1 and self.options["split"] == "eval":
            raise IndexError("past the end")
        return "", 0.0, True, False, {"success": self.seed % 4 == 0}


class HalfAnEmoji(Taught):
    def observe(self):
        return "a \ud83d" if self.steps == 1 and self.seed % 4 == 1 else super().observe()
