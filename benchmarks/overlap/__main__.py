"""python -m benchmarks.overlap [--out runs/overlap] [--steps 20] [--repeats 3] [overrides]

Run nothing beside it. Each run is the real command in a process of its own, and the same command
goes on from the runs that --out has. `docs/performance.md` gives the method.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

MAIN = Path(__file__).parents[2] / "main.py"

MODEL = ["run.eval_every=0", "run.save_every=0", "log.report=false"]
WARM_START = ["cluster=inline", "warm_start.steps=120", "run.steps=0"]
WORK = [
    f"env.id={Path(__file__).with_name('env.py')}:SlowSokoban",
    "warm_start.steps=0",
    "run.deterministic=false",
    "rollout.groups_per_step=4",
    "rollout.episodes_per_group=4",
    "rollout.max_turns=4",
    # Many small optimizer steps gain little from a second core, which the sampler then has.
    "algo.minibatch_episodes=1",
    "algo.epochs=5",
    "optim.lr=1e-5",  # So that episodes keep their length, and all runs do the same work.
]
SYNCHRONOUS = {
    "synchronous": ["cluster=inline"],
    "synchronous, oversampling 1.5": ["cluster=inline", "rollout.oversampling=1.5"],
}
ASYNCHRONOUS = {
    f"one sampler, staleness {lag}": ["cluster.samplers=1", f"rollout.max_staleness={lag}"]
    for lag in (1, 2)
}
_SHARE = 0.1  # How close the rollout's time must be to the update's.

Figures = dict[str, float]


def train(folder: Path, overrides: list[str]) -> None:
    command = [sys.executable, str(MAIN), *MODEL, *overrides, f"run.dir={folder}"]
    subprocess.run(command, stdout=sys.stderr, check=True)


def measure(folder: Path, overrides: list[str]) -> Figures:
    result = folder / "result.json"
    if not result.exists():
        shutil.rmtree(folder, ignore_errors=True)
        started = time.monotonic()
        train(folder, overrides)
        seconds = time.monotonic() - started
        _, *rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
        summed = ("time/step", "time/rollout", "time/update", "tokens/unique")
        figures = {name: sum(row[name] for row in rows) for name in summed}
        figures["staleness"] = statistics.fmean(row["staleness/mean"] for row in rows)
        waits, updates = (
            [row[f"time/{part}"] for row in rows[1:]] for part in ("rollout", "update")
        )
        figures["balance"] = sum(waits) / sum(updates)  # The first step also starts processes.
        result.write_text(json.dumps(figures | {"command": seconds}))
    return json.loads(result.read_text())


def tune(out: Path, work: list[str]) -> float:
    """The median latency at which the synchronous run that waits least updates for as long."""
    latency, quickest = 0.13, SYNCHRONOUS["synchronous, oversampling 1.5"]
    for attempt in range(5):
        settings = [*work, *quickest, "run.steps=8", f"env.median_seconds={latency}"]
        balance = measure(out / f"tuning_{attempt}", settings)["balance"]
        if abs(balance - 1) < _SHARE:
            return latency
        latency = round(latency / balance**1.3, 4)  # Part of a rollout is not latency.
    sys.exit("rollout and update did not come to the same time: is the machine busy?")


def report(latency: float, results: dict[str, list[Figures]]) -> None:
    medians = {
        name: {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        for name, runs in results.items()
    }
    best = {
        key: min(medians[name][key] for name in SYNCHRONOUS) for key in ("time/step", "command")
    }
    print(f"Median latency of a step: {latency} s\n")
    print("| Run | Seconds | Waiting | Updating | Tokens | Staleness | Speed-up | With start-up |")
    print("|---" * 8 + "|")
    for name, own in medians.items():
        times = [run["time/step"] for run in results[name]]
        print(
            f"| {name} | {own['time/step']:.0f} ({min(times):.0f} to {max(times):.0f}) "
            f"| {own['time/rollout']:.0f} | {own['time/update']:.0f} | {own['tokens/unique']:,.0f} "
            f"| {own['staleness']:.1f} | {best['time/step'] / own['time/step']:.2f} "
            f"| {best['command'] / own['command']:.2f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Asynchronous against synchronous training.")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", type=Path, default=Path("runs/overlap"))
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    out = options.out.resolve()
    train(out / "model", WARM_START)
    work = [*WORK, f"model.path={out / 'model'}", *options.overrides]
    latency = tune(out, work)
    work += [f"env.median_seconds={latency}", f"run.steps={options.steps}"]
    results: dict[str, list[Figures]] = {}
    for seed in range(options.repeats):
        for name, settings in (SYNCHRONOUS | ASYNCHRONOUS).items():
            figures = measure(out / f"{name}, seed {seed}", [*work, *settings, f"run.seed={seed}"])
            results.setdefault(name, []).append(figures)
    report(latency, results)


if __name__ == "__main__":
    main()
