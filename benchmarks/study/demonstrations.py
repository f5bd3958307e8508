"""The fixed demonstrations that every arm of the study starts from."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envs.sokoban import SokobanEnv

MAX_TURNS = 20

Exchange = tuple[str, str]  # An observation and its reply.


def write_demonstrations(path: Path, count: int) -> None:
    """The teacher's first wins on training layouts, so a smaller set is part of a larger one."""
    env = SokobanEnv(size=6, prompt="brief", held_out="validation")
    wins = filter(None, (_win(env, seed) for seed in itertools.count()))
    rows = (row for win in itertools.islice(wins, count) for row in _rows(env.system_prompt, win))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _win(env: SokobanEnv, seed: int) -> list[Exchange] | None:
    observation, _ = env.reset(seed=seed, options={"split": "train"})
    exchanges = []
    for _ in range(MAX_TURNS):
        exchanges.append((observation, reply := env.teacher()))
        observation, _, solved, _, _ = env.step(reply.split("<answer>")[1].split("<")[0])
        if solved:
            return exchanges
    return None


def _rows(system: str, exchanges: list[Exchange]) -> Iterator[dict[str, Any]]:
    """One conversation for each turn, with the previous turn before it, as RL's prompts have."""
    for turn in range(len(exchanges)):
        messages: list[dict[str, Any]] = [{"role": "system", "content": system}]
        for number in range(max(0, turn - 1), turn + 1):
            observation, reply = exchanges[number]
            messages.append({"role": "user", "content": observation})
            messages.append({"role": "assistant", "content": reply, "weight": int(number == turn)})
        yield {"messages": messages}
