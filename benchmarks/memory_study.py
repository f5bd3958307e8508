"""Trains the memory study's conditions, spoils their memories, and compares them all.

    python benchmarks/memory_study.py [--seeds 0 1 2] [--jobs 2] [--out runs/memory] [overrides]

Each run is the real command on one thread. Run it again to go on after a stop.
Other overrides need another --out.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

ROOT = Path(__file__).parent.parent
WITH_MEMORY = ("memory_turn", "memory_reward")
SPOILERS = ("blank", "corrupt")


def run(folder: Path, overrides: list[str]) -> None:
    command = [sys.executable, str(ROOT / "main.py"), "cluster=inline", *overrides]
    log, started = folder.with_name(f"{folder.name}.log"), time.monotonic()
    with log.open("a") as file:
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [*command, f"run.dir={folder}"], stdout=file, stderr=file, env=environment
        )
    if done.returncode:
        sys.exit(f"{folder.name} failed: see {log}")
    print(f"{folder.name}: {(time.monotonic() - started) / 60:.1f} minutes", flush=True)


def train(out: Path, conditions: tuple[str, ...], seed: int, overrides: list[str]) -> None:
    """Those after the first have the same warm start, and so fork it."""
    fork: list[str] = []
    for condition in conditions:
        folder = out / f"{condition}-{seed}"
        settings = [f"experiment={condition}", *overrides, f"run.seed={seed}"]
        run(folder, [*settings, *fork])
        if not fork and (warm := folder / "checkpoints" / "step_0").exists():
            fork = [f"run.fork_from={warm}"]
        for spoiler in SPOILERS if condition in WITH_MEMORY else ():
            spoilt = ["mode=eval", f"model.path={folder}", f"env.remembered_map={spoiler}"]
            run(out / f"{condition}-{spoiler}-{seed}", [*settings, *spoilt, f"run.name={spoiler}"])


def main() -> None:
    parser = argparse.ArgumentParser(description="Does a better map win more games?")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/memory"))
    options = parser.parse_args()
    out, seeds = options.out.resolve(), options.seeds
    out.mkdir(parents=True, exist_ok=True)
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for job in as_completed(
            pool.submit(train, out, conditions, seed, options.overrides)
            for conditions in (WITH_MEMORY, ("memory_none",))
            for seed in seeds
        ):
            job.result()
    finally:
        pool.shutdown(cancel_futures=True)
    run(
        out / "teacher",
        ["experiment=memory_turn", *options.overrides, "mode=eval", "eval.agent=teacher"],
    )
    names = [
        *WITH_MEMORY,
        "memory_none",
        *(f"{name}-{how}" for name in WITH_MEMORY for how in SPOILERS),
    ]
    folders = [
        *(str(out / f"{name}-{seed}") for name in names for seed in seeds),
        str(out / "teacher"),
    ]
    command = [
        sys.executable,
        "-m",
        "analysis",
        "compare",
        *folders,
        "--out",
        str(out / "study.png"),
    ]
    subprocess.run(command, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
