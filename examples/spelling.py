"""The smallest swarm client: a two-turn game that even an untrained tiny model learns.

python main.py experiment=swarm_tiny
python -m examples.spelling digits
python -m examples.spelling letters
"""

import argparse
import re
import string
from typing import Any

import openai

from agent_trainer.client import Episode, Swarm

WANTED = {"digits": string.digits, "letters": string.ascii_lowercase}


def main() -> None:
    parser = argparse.ArgumentParser(description="Rewards replies made of digits, or of letters.")
    parser.add_argument("task", choices=WANTED)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    options = parser.parse_args()
    shared = openai.OpenAI(base_url=options.url, api_key="none", max_retries=0)

    def play(problem: int, episode: Episode) -> None:
        llm = shared.with_options(base_url=episode.base_url, api_key=episode.api_key)
        messages: list[Any] = []
        written = ""
        for request in (f"{problem}: {options.task}", f"More {options.task}"):
            messages.append({"role": "user", "content": request})
            message = llm.chat.completions.create(model="", messages=messages).choices[0].message
            messages.append(message)
            written += re.sub(r"<\|\w+\|>", "", message.content or "")  # Role markers earn nothing.
        share = sum(character in WANTED[options.task] for character in written) / 16
        episode.end(share, success=share >= 0.75)

    Swarm(options.url, options.task).train(play, range(100), held_out=range(100, 116))


if __name__ == "__main__":
    main()
