"""Environments and rewards that wait. Only overlap gets them past their barriers."""

import asyncio
import os
import random
import signal
import threading
import time
import uuid
from pathlib import Path

import math_verify


def arrive(folder):
    (Path(folder) / uuid.uuid4().hex).touch()


def all_arrived(folder, count):
    return len(list(Path(folder).iterdir())) >= count


class Meeting:
    """No step returns until `count` have begun. The reward is that of the process."""

    def __init__(self, folder=None, count=0):
        self.folder, self.count = folder, count

    def reset(self, seed, options):
        self.steps = 0
        return "Go.", {}

    def step(self, action):
        if self.steps == 1 and action != "(a reply)" and self.folder:
            self.wait()
        self.steps += 1
        return "Go.", self.steps, self.steps == 3, False, {"pid": os.getpid()}

    def wait(self):
        arrive(self.folder)
        while not all_arrived(self.folder, self.count):
            time.sleep(0.01)


class AsyncMeeting(Meeting):
    async def step(self, action):
        arrive(self.folder)
        while not all_arrived(self.folder, self.count):
            await asyncio.sleep(0.01)
        return "Go.", 6, True, False, {"pid": os.getpid()}


class Hanging(Meeting):
    """The first to come never returns."""

    def wait(self):
        try:
            (Path(self.folder) / "first").mkdir()
        except FileExistsError:
            return arrive(self.folder)
        threading.Event().wait()


class Computing(Meeting):
    """It never waits: each step takes 10 ms of processor time."""

    def step(self, action):
        end = time.thread_time() + 0.01
        while time.thread_time() < end:
            pass
        return super().step(action)


class Signalling(Meeting):
    """Its step needs the main thread of its process, as math-verify's time limit does."""

    def wait(self):
        super().wait()
        signal.signal(signal.SIGUSR2, signal.getsignal(signal.SIGUSR2))
        assert math_verify.verify(math_verify.parse("$1/2$"), math_verify.parse("0.5"))


class Seeding(Meeting):
    """It seeds the global generator, waits for the others, and must still get its own number."""

    def wait(self):
        random.seed(seed := uuid.uuid4().int)
        super().wait()
        assert random.random() == random.Random(seed).random()


class Locked(Meeting):
    """It cannot be copied in the middle of an episode."""

    def reset(self, seed, options):
        self.lock = threading.Lock()
        return super().reset(seed, options)

    def wait(self):
        time.sleep(0.2)


class Costly(Meeting):
    built = 0

    def __init__(self, reusable):
        super().__init__()
        time.sleep(0.06)
        self.reusable, Costly.built = reusable, Costly.built + 1


TARGET, SEEN = 0, []


def configured_judge(completions):
    time.sleep(0.3)
    return [TARGET] * len(completions)


def quick_judge(completions):
    SEEN.append(os.getpid())
    return [1] * len(completions)


def slow_judge(completions, folder):
    arrive(folder[0])
    while not all_arrived(folder[0], 4):
        time.sleep(0.01)
    return [1] * len(completions)
