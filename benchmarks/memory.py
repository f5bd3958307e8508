"""The peak memory of real runs on a CPU, beside the estimate that `mode=check` prints for each."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from analysis.runs import Run
from envs.sokoban import SokobanEnv

_MAIN = [sys.executable, str(Path(__file__).parents[1] / "main.py")]
# At this temperature replies run to their limit, as the estimate assumes.
_SHARED = (
    "experiment=pomdp_smollm2 cluster=inline model.device=cpu run.steps=2 run.eval_every=0 "
    "log.report=false warm_start.steps=0 rollout.temperature=2.0 rollout.max_turns=2 "
    f"rollout.max_reply_tokens=32 rollout.episodes_per_group=8 env.id={__file__}:PaidByTheLetter"
)
_KEPT = "learner.recompute_activations=false"
RUNS = [
    "learner.micro_batch_tokens=1536 rollout.episodes_per_group=6",
    f"learner.micro_batch_tokens=1280 {_KEPT} algo.kl_coef=0.01 rollout.episodes_per_group=4",
    "learner.micro_batch_tokens=1024 algo=ppo rollout.episodes_per_group=4",
    f"learner.micro_batch_tokens=896 {_KEPT} model.lora.rank=8 model.lora.adapter_only=true",
]


class PaidByTheLetter(SokobanEnv):
    """Rewards differ within each group, so that no update is skipped."""

    def score_reply(self, reply: str) -> dict[str, float]:
        return {"length": len(reply) / 100}


def measure(overrides: str) -> tuple[float, float]:
    """The estimate and the largest resident size of the trainer's process, in GB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*_MAIN, *_SHARED.split(), *overrides.split(), f"run.dir={folder}"]
        checked = subprocess.check_output([*command, "mode=check", "check.episodes=0"], text=True)
        [estimate] = re.findall(r"Memory for training.*?([\d.]+) GB", checked)
        trainer = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(trainer.pid, 0)
        if status or len(Run.read(Path(folder)).series("train/grad_norm")) != 2:
            sys.exit(f"this run failed, or skipped an update: {overrides}")
    return float(estimate), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS, help="each one's overrides, in quotes")
    print("| Run | Estimate, GB | Peak, GB | Error |\n|---|---|---|---|")
    for overrides in parser.parse_args().runs:
        estimate, peak = measure(overrides)
        print(
            f"| `{overrides}` | {estimate} | {peak:.2f} | {estimate / peak - 1:+.0%} |", flush=True
        )


if __name__ == "__main__":
    main()
