"""The peak memory of real runs on a CPU, beside the estimate that `mode=check` prints for each."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_MAIN = [sys.executable, str(Path(__file__).parents[1] / "main.py")]
_SHARED = (
    "cluster=inline model.device=cpu run.steps=2 run.eval_every=0 log.report=false "
    "warm_start.steps=2 algo.entropy_coef=0.001"  # With that, equal rewards still train.
)
_SMOLLM2 = "experiment=pomdp_smollm2 rollout.max_turns=4"
RUNS = [
    f"{_SMOLLM2} learner.micro_batch_tokens=2048",
    f"{_SMOLLM2} learner.micro_batch_tokens=1024 learner.recompute_activations=false algo=ppo",
    f"{_SMOLLM2} learner.micro_batch_tokens=2048 learner.recompute_activations=false "
    "model.lora.rank=8 model.lora.adapter_only=true",
    f"{_SMOLLM2} model.path=HuggingFaceTB/SmolLM2-360M-Instruct learner.micro_batch_tokens=2048 "
    "model.dtype=bfloat16 model.lora.rank=8 model.lora.adapter_only=true",
]


def measure(overrides: str) -> tuple[float, float]:
    """The estimate and the largest resident size of the trainer's process, in GB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*_MAIN, *_SHARED.split(), *overrides.split(), f"run.dir={folder}"]
        checked = subprocess.check_output([*command, "mode=check", "check.episodes=0"], text=True)
        [estimate] = re.findall(r"Memory for training.*?([\d.]+) GB", checked)
        trainer = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(trainer.pid, 0)
        if status:
            sys.exit(f"this run failed: {overrides}")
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
