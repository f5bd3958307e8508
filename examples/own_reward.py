"""A dataset with two rewards: SmolLM2 learns to answer with one word, and with the right one.

python -m examples.own_reward [key=value ...]
"""

import itertools
import sys
from typing import Any

import agent_trainer as at

ANIMALS = ["cat", "horse", "frog", "whale", "eagle", "rabbit", "shark", "goat", "wolf", "bee"]
THINGS = ["chair", "spoon", "lamp", "brick", "piano", "shoe", "clock", "rope", "kettle", "pen"]

ROWS = [
    {"prompt": f"Which is an animal: {first} or {second}?", "answer": animal}
    for animal, thing in itertools.product(ANIMALS, THINGS)
    for first, second in ((animal, thing), (thing, animal))
]
SETTINGS = ["run.name=animals", "run.steps=20", "rollout.max_reply_tokens=8"]


def exact(completions: list[str], answer: list[str], **columns: Any) -> list[float]:
    """A reward gets every column of the dataset by name, with one entry for each completion."""
    words = (text.strip(" .").lower() for text in completions)
    return [float(word == right) for word, right in zip(words, answer, strict=True)]


def brief(completions: list[str], **columns: Any) -> list[float]:
    return [-len(text.split()) for text in completions]


if __name__ == "__main__":
    weights = "env.reward_weights=[1,0.1]"
    run = at.train(*SETTINGS, weights, *sys.argv[1:], dataset=ROWS, rewards=[exact, brief])
    print(f"The weights are in {run.model_path}")
