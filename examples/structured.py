"""Replies that are held to a JSON schema, with a reward on the value of one field.

python -m examples.structured [key=value ...]
"""

import json
import sys
from typing import Any

import agent_trainer as at

SCHEMA = {
    "type": "object",
    "properties": {
        "word": {"type": "string", "maxLength": 20},
        "kind": {"enum": ["animal", "fruit", "tool", "colour"]},
    },
    "required": ["word", "kind"],
    "additionalProperties": False,
}
WORDS = {
    "animal": "cat dog horse sheep goat tiger lion wolf bear rabbit mouse camel zebra otter whale",
    "fruit": "apple pear banana cherry grape mango melon peach papaya fig kiwi guava apricot lemon",
    "tool": "hammer saw drill wrench chisel pliers shovel axe rake spade trowel mallet knife hoe",
    "colour": "red blue green yellow purple pink brown grey black white crimson scarlet beige teal",
}
ROWS = [
    {"prompt": f"Classify this word, as JSON: {word}", "kind": kind}
    for kind, words in WORDS.items()
    for word in words.split()
]


async def classify(problem: dict[str, Any], policy: at.Policy) -> float:
    reply = await policy.chat(problem["prompt"], schema=SCHEMA)
    if policy.turns[-1].finish_reason == "length":  # Only a whole reply is sure to fit the schema.
        return 0.0
    return float(json.loads(reply["content"])["kind"] == problem["kind"])


if __name__ == "__main__":
    settings = ["run.steps=12", "optim.lr=2e-5", "rollout.max_reply_tokens=32"]
    sizes = ["rollout.groups_per_step=6", "env.eval_share=0.35"]
    at.train(*settings, *sizes, *sys.argv[1:], dataset=ROWS, rollout=classify)
