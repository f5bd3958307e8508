"""Trains the default experiment from several seeds, and prints held-out success as a table.

    python benchmarks/learning.py [--seeds 0 1 2] [--out runs/learning] [overrides]

Sampled means at the temperature of training.
Each run is the real command in a process of its own. Run it again to go on after a stop.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import yaml

MAIN = Path(__file__).parent.parent / "main.py"


def run(folder: Path, overrides: list[str]) -> list[dict[str, Any]]:
    command = [sys.executable, str(MAIN), *overrides, f"run.dir={folder}"]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def measure(folder: Path, overrides: list[str]) -> list[str]:
    """One row of the table. Only a run that went through in one go has a time."""
    timing, fresh, started = folder / "minutes.txt", not folder.exists(), time.monotonic()
    run(folder / "train", overrides)
    if fresh:
        timing.write_text(f"{(time.monotonic() - started) / 60:.1f}")
    cells = [timing.read_text() if timing.exists() else "n/a"]
    config = yaml.safe_load((folder / "train" / "config.yaml").read_bytes())
    for temperature in (config["rollout"]["temperature"], 0.0):
        rates = []
        for name, model in (("start", folder / "train" / "reference"), ("final", folder / "train")):
            settings = [
                "mode=eval",
                *("cluster=inline", "cluster.samplers=0", "cluster.learners=1", "log.report=false"),
                f"model.path={model}",
                f"eval.temperature={temperature}",
            ]
            [row] = run(folder / f"{name}_at_{temperature}", [*overrides, *settings])
            rate, low, high = (100 * row[f"eval/success{end}"] for end in ("", "_low", "_high"))
            cells.append(f"{rate:.1f} [{low:.0f}, {high:.0f}]")
            rates.append(rate)
        cells.append(f"{rates[1] - rates[0]:+.1f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description="Held-out success before and after RL.")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    options = parser.parse_args()
    header = [
        "Seed",
        "Minutes",
        "Sampled: warm start",
        "final",
        "gain",
        "Greedy: warm start",
        "final",
        "gain",
    ]
    rows = [header, ["---"] * len(header)]
    for seed in options.seeds:
        overrides = [*options.overrides, f"run.seed={seed}"]
        rows.append([str(seed), *measure(options.out / f"seed_{seed}", overrides)])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
