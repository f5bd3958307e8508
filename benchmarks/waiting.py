"""`make bench-waiting`: how long sixteen episodes take beside one, when each step waits.

Each trial is a run in a new process, so it pays for finding out that the environment waits and for
starting the processes. The time is that of the first batch, from its start to its last episode.
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import agent_trainer as at

_WAIT_SECONDS = 0.5
_MAIN = Path(__file__).parents[1] / "main.py"


class Sleeping:
    def reset(self, seed: int, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        return "Go on.", {}

    def step(self, action: str) -> Any:
        if action != "(a reply)":  # The filler with which the tiny model's tokenizer is fitted.
            time.sleep(_WAIT_SECONDS)
        return "Go on.", 0.0, False, False, {}


class Awaiting(Sleeping):
    async def step(self, action: str) -> Any:
        if action != "(a reply)":
            await asyncio.sleep(_WAIT_SECONDS)
        return "Go on.", 0.0, False, False, {}


def seconds(environment: str, episodes: int, turns: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        settings = [
            *("experiment=base", "model=tiny", "cluster=inline", "mode=collect", "env=custom"),
            *(f"env.id={__file__}:{environment}", "rollout.reply_format=raw", "log.report=false"),
            *("rollout.groups_per_step=1", f"rollout.episodes_per_group={episodes}", "run.steps=1"),
            *(f"rollout.max_turns={turns}", "rollout.max_reply_tokens=4", f"run.dir={folder}"),
        ]
        subprocess.run([sys.executable, _MAIN, *settings], check=True, capture_output=True)
        [row] = at.open_run(folder).metrics
    if (row["train/episodes"], row["train/turns"]) != (episodes, turns):
        raise SystemExit(f"not every step was taken: {row}")
    return row["time/step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()
    print("| Each step waits by | Turns | One episode | Sixteen | Ratio |\n|---|---|---|---|---|")
    for label, environment in (("`time.sleep`", "Sleeping"), ("`await`", "Awaiting")):
        for turns in options.turns:
            one, sixteen = (
                statistics.median(seconds(environment, count, turns) for _ in range(options.trials))
                for count in (1, 16)
            )
            print(
                f"| {label} | {turns} | {one:.2f} s | {sixteen:.2f} s | {sixteen / one:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
