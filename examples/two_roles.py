"""A rollout of one's own with two roles: one gives a clue to a word, and the other guesses it.

python -m examples.two_roles [key=value ...]
"""

import itertools
import sys
from typing import Any

import agent_trainer as at

WORDS = ["sun", "dog", "rain", "bread", "train", "ocean", "winter", "guitar", "garden", "doctor"]
ROWS = [{"word": word, "other": other} for word, other in itertools.permutations(WORDS, 2)]
SETTINGS = ["run.name=two_roles", "run.steps=20", "rollout.max_reply_tokens=12"]


async def play(problem: dict[str, Any], policy: at.Policy) -> at.Outcome:
    word, other = problem["word"], problem["other"]
    request = f"Describe the word '{word}' briefly, without using it."
    clue = (await policy.chat(request, stop="\n", role="giver"))["content"]

    choices = " or ".join(sorted([word, other]))
    question = f"Clue: {clue}\nIs the word {choices}? Reply with that word alone."
    guess = (await policy.chat(question, role="guesser"))["content"].lower()

    right, gave_away = word in guess and other not in guess, word in clue.lower()
    return at.Outcome(
        success=right and not gave_away,
        role_rewards={"giver": -1.0 if gave_away else float(right), "guesser": float(right)},
        metrics={"gave_away": gave_away},
    )


if __name__ == "__main__":
    at.train(*SETTINGS, *sys.argv[1:], dataset=ROWS, rollout=play)
