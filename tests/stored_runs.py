"""Run folders as a release wrote them, which every later one must open and go on with.

A new format gets a folder of its own: `python -m tests.stored_runs tests/fixtures/format_<n>`.
An existing one is never written again, and its commands never change.
"""

import itertools
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.store.journal import Journal

_SHARED = (
    "cluster=inline model.device=cpu model.tiny.layers=1 model.tiny.width=4 model.tiny.heads=1 "
    "env.solution_steps=[1,3] warm_start.steps=0 rollout.groups_per_step=2 rollout.max_turns=2 "
    "rollout.episodes_per_group=2 rollout.max_reply_tokens=4 eval.episodes=4 run.steps=2 "
    "run.save_every=0 log.report=false "
)
COMMANDS = {
    name: f"{_SHARED} run.name={name} {own}".split()
    for name, own in {
        "ppo": "algo=ppo model.lora.rank=1 optim.name=adamw rollout.max_staleness=2",
        "adapter": "model.lora.rank=1 model.lora.adapter_only=true optim.name=adamw algo=ppo "
        "warm_start.steps=1 rollout.max_reply_tokens=40",  # Since format 2.
        "collect": "mode=collect eval.agent=teacher",
        "eval": "mode=eval eval.agent=teacher",
    }.items()
}


def write_fixture(target):
    calls, add = itertools.count(), Journal.add

    def add_two(journal, episode):
        if next(calls) >= 2:
            raise InterruptedError
        add(journal, episode)

    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        with suppress(InterruptedError), patch.object(Journal, "add", add_two):
            run(load_config(COMMANDS["eval"]))
        run(load_config(COMMANDS["collect"]))
        run(load_config(COMMANDS["adapter"]))
        # Saved as step 2 of 3, so that the buffer holds work for the step after.
        folder = run(load_config([*COMMANDS["ppo"], "run.steps=3", "run.save_every=2"]))
        for checkpoint in folder.glob("checkpoints/*"):
            if checkpoint.name != "step_2":  # As after a kill just before the last save.
                shutil.rmtree(checkpoint)
        shutil.copytree("runs", target, ignore=shutil.ignore_patterns(".lock"))


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]).resolve())
