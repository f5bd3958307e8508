"""A tool task: SmolLM2 learns to answer word problems by calling a calculator.

    python -m examples.calculator [key=value ...]

The model has never made a tool call, so a short warm start shows it some, with an operation that
is chosen at random. Only RL's rewards can teach it which operation a word problem needs.
"""

import json
import operator
import random
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import agent_trainer as at

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
STORIES = [
    ("A crate holds {b} bottles. How many bottles are in {a} crates?", "*"),
    ("A hall has {a} rows with {b} seats each. How many seats does it have?", "*"),
    ("A printer makes {a} pages an hour. How many pages does it make in {b} hours?", "*"),
    ("A library had {a} books and bought {b} more. How many books does it have now?", "+"),
    ("A farm has {a} sheep and {b} goats. How many animals is that altogether?", "+"),
    ("Mia walked {a} metres and then ran {b} metres. How far did she go in all?", "+"),
    ("A tank held {a} litres, and {b} litres leaked out. How many litres are left?", "-"),
    ("Tom had {a} coins and spent {b} of them. How many coins remain?", "-"),
    ("A tower is {a} feet tall and a tree is {b} feet tall. How much taller is the tower?", "-"),
]
OPEN_QUESTIONS = [
    "Here are {a} red beads and {b} blue beads. What can you work out?",
    "One card says {a}. What can you make of it with {b}?",
    "I counted {a} ants, then {b} wasps. Which number comes to mind?",
    "Take {a} grams of salt. What would you do with it and {b} cups?",
]
SETTINGS = [
    "run.name=calculator",
    "run.steps=24",
    "run.eval_every=12",
    "rollout.groups_per_step=6",
    "rollout.episodes_per_group=6",
    "rollout.max_turns=2",
    "rollout.max_reply_tokens=48",
    "optim.lr=2e-5",
    "eval.episodes=100",
]


def calculator(expression: str) -> int:
    """Works out a sum, a difference or a product.

    Args:
        expression: Two whole numbers with +, - or * between them.
    """
    match = re.fullmatch(r"\s*(\d{1,9})\s*([-+*])\s*(\d{1,9})\s*", expression)
    if match is None:
        raise ValueError("write two whole numbers with +, - or * between them")
    return OPERATIONS[match[2]](int(match[1]), int(match[3]))


def correct(completions: list[str], answer: list[int], **columns: Any) -> list[float]:
    """1 if the last number in the final reply is the answer."""
    numbers = [re.findall(r"-?\d+", text.replace(",", "")) for text in completions]
    return [float(found[-1:] == [str(right)]) for found, right in zip(numbers, answer, strict=True)]


def word_problems(stories: Sequence[tuple[str, str]], count: int = 2000) -> list[dict[str, Any]]:
    rng, rows = random.Random(0), []
    for _ in range(count):
        (story, sign), a, b = rng.choice(stories), rng.randint(500, 999), rng.randint(101, 499)
        rows.append({"prompt": story.format(a=a, b=b), "answer": OPERATIONS[sign](a, b)})
    return rows


def write_first_calls(path: Path, count: int = 64) -> None:
    """Conversations for the warm start, in the usual chat format."""
    rng, lines = random.Random(0), []
    for _ in range(count):
        a, b = rng.randint(500, 999), rng.randint(101, 499)
        expression = f"{a} {rng.choice('+-*')} {b}"
        call = {"function": {"name": "calculator", "arguments": {"expression": expression}}}
        messages = [
            {"role": "user", "content": rng.choice(OPEN_QUESTIONS).format(a=a, b=b)},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "content": str(calculator(expression))},
            {"role": "assistant", "content": f"{calculator(expression)}"},
        ]
        lines.append(json.dumps({"messages": messages, "tools": [at.tool_schema(calculator)]}))
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))


def main(overrides: Sequence[str], stories: Sequence[tuple[str, str]] = STORIES) -> at.Run:
    write_first_calls(first_calls := Path("runs/first_calls.jsonl"))
    warm_start = [f"warm_start.data={first_calls}", "warm_start.steps=8"]
    return at.train(
        *SETTINGS,
        *warm_start,
        *overrides,
        dataset=word_problems(stories),
        rewards=[correct],
        tools=[calculator],
    )


if __name__ == "__main__":
    main(sys.argv[1:])
