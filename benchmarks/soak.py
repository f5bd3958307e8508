"""`make bench-soak`: memory, open files and step time over a long asynchronous run."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from analysis.runs import Run

_MAIN = Path(__file__).parents[1] / "main.py"
_SETTINGS = (
    *("cluster.samplers=1", "rollout.max_staleness=2", "rollout.groups_per_step=4"),
    *("eval.episodes=32", "run.eval_every=25", "log.report=false"),
)
_ROLES = {"ray::_Actor": "Learner MB", "ray::_SamplerActor": "Sampler MB"}
_MEANS = {"time/step": "Step s", "train/turns": "Turns an episode"}
_USAGE = ("Trainer MB", *_ROLES.values(), "Ray MB", "Open files", "Threads", "Processes")


def _usage(trainer: psutil.Process) -> Counter[str]:
    """Resident memory by role, and counts over all its processes."""
    usage = Counter[str]()
    for process in (trainer, *trainer.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It has just ended.
            title = "".join(process.cmdline()[:1]).partition(".")[0].strip()
            role = "Trainer MB" if process is trainer else _ROLES.get(title, "Ray MB")
            usage[role] += process.memory_info().rss // 10**6
            usage["Open files"] += process.num_fds()
            usage["Threads"] += process.num_threads()
            usage["Processes"] += 1
    return usage


def _watch(folder: Path, overrides: list[str]) -> list[tuple[int, Counter[str]]]:
    """Once a second: the step that is under way, and the usage."""
    command = [sys.executable, str(_MAIN), *_SETTINGS, *overrides, f"run.dir={folder}"]
    trainer, samples = psutil.Popen(command, stdout=sys.stderr), []
    while trainer.poll() is None:
        if (metrics := folder / "metrics.jsonl").exists():
            samples.append((metrics.read_bytes().count(b"\n"), _usage(trainer)))
        time.sleep(1)
    if trainer.returncode:
        raise subprocess.CalledProcessError(trainer.returncode, command)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--window", type=int, default=50, help="steps in a row of the table")
    options = parser.parse_intermixed_args()
    Path("runs").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir="runs")).resolve()
    samples, run = (
        _watch(folder, [f"run.steps={options.steps}", *options.overrides]),
        Run.read(folder),
    )
    rows = [["Steps", *_USAGE, *_MEANS.values()], ["---"] * (1 + len(_USAGE) + len(_MEANS))]
    for first in range(1, options.steps + 1, options.window):
        steps = range(first, min(first + options.window, options.steps + 1))
        usage = [statistics.median(u[n] for step, u in samples if step in steps) for n in _USAGE]
        means = [statistics.fmean(map(run.series(n).__getitem__, steps)) for n in _MEANS]
        cells = [*(f"{value:.0f}" for value in usage), *(f"{value:.2f}" for value in means)]
        rows.append([f"{first} to {steps[-1]}", *cells])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
