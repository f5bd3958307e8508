"""The commands of the stored runs, and the script that made `tests/fixtures/format_1_sources`.

The first release ran `python -m tests.black_box.stored tests/fixtures/format_1_sources` once.
That folder is never written again, and these commands never change.
"""

import shutil
import signal
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from agent_trainer.client import Swarm
from tests.black_box.support import bring_user_envs, gateway, trainer

_FORMAT_1 = (
    "cluster=inline model.device=cpu model.tiny.layers=1 model.tiny.width=4 model.tiny.heads=1 "
    "env.solution_steps=[1,3] warm_start.steps=0 rollout.groups_per_step=2 rollout.max_turns=2 "
    "rollout.episodes_per_group=2 rollout.max_reply_tokens=4 eval.episodes=4 run.steps=2 "
    "run.save_every=0 log.report=false"
)
_SOURCES = (
    "cluster=inline model.device=cpu model.tiny.layers=1 model.tiny.heads=1 "
    "rollout.groups_per_step=2 rollout.episodes_per_group=2 rollout.max_reply_tokens=4 "
    "eval.episodes=2 run.steps=2 run.save_every=0 log.report=false"
)
COMMANDS = {
    # These three made the runs in `tests/fixtures/format_1`.
    "ppo": f"{_FORMAT_1} run.name=ppo algo=ppo model.lora.rank=1 optim.name=adamw "
    "rollout.max_staleness=2",
    "collect": f"{_FORMAT_1} run.name=collect mode=collect eval.agent=teacher",
    "eval": f"{_FORMAT_1} run.name=eval mode=eval eval.agent=teacher",
    "mix": f"experiment=cocktail {_SOURCES} run.name=mix model.tiny.width=4 cluster.samplers=0 "
    "algo=ppo warm_start.steps=0 rollout.groups_per_step=3 eval.repeats=2 "
    "tasks.sokoban=null tasks.lake.rollout.max_turns=2",
    "challenger": f"{_SOURCES} run.name=challenger model.tiny.width=8 env=custom "
    "env.id=user_envs.py:Parity env.largest=19 challenger.kind=user_envs.py:SetParity "
    "challenger.task=null challenger.proposals_per_group=4 challenger.max_turns=1 "
    "challenger.target_pass_rate=0.5 challenger.tolerance=0.3 challenger.pass_band=[0,1] "
    "warm_start.steps=80 warm_start.lr=2e-2 rollout.require_think=false rollout.max_turns=1 "
    "rollout.episodes_per_group=4 rollout.temperature=1.0",
    "swarm": f"experiment=swarm model=tiny {_SOURCES} model.tiny.width=4",
}


def _play(served, swarm, problem, rewards):
    for reward in rewards:
        with swarm.episode(problem) as episode:
            reply = served.chat(episode, problem)
            served.chat(episode, problem, reply, "Again")
            episode.end(reward, success=reward > 0, metadata={"note": problem})
        assert episode.recorded


def _pause_a_swarm():
    """It is saved after step 1, while one whole group and half of another wait for step 2."""
    with gateway(COMMANDS["swarm"], cwd=".") as served:
        swarm = Swarm(served.url)
        _play(served, swarm, "first", [0, 1])
        _play(served, swarm, "second", [1, 0])
        _play(served, swarm, "whole", [0.25, 0.75])
        _play(served, swarm, "half", [0.5])
        served.until(lambda: list(Path("runs").glob("swarm-*/traj/1.jsonl")))
        served.process.send_signal(signal.SIGUSR1)
        assert served.exit_status() == 75


def write_fixture(target):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        bring_user_envs(scratch)
        # The mix is saved as step 2 of 3, so that its buffer holds work for the step after.
        trainer(COMMANDS["mix"], "run.steps=3 run.save_every=2")
        shutil.rmtree(next(Path("runs").glob("mix-*/checkpoints/step_3")))
        trainer(COMMANDS["challenger"])
        _pause_a_swarm()
        shutil.copytree("runs", target, ignore=shutil.ignore_patterns(".lock", ".staging"))


if __name__ == "__main__":
    write_fixture(Path(sys.argv[1]).resolve())
