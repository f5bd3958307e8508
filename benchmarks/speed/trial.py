"""Measurements, each in a process of its own, so that peak memory is that trainer's alone."""

import argparse
import importlib
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from agent_trainer.model import allocator
from benchmarks.speed.workload import Exchange, Workload

_ROOT = Path(__file__).parent.parent.parent
# The baselines get the allocator settings that agent-trainer gives itself.
_VARIABLES = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_THRESHOLD_": str(allocator.MMAP_THRESHOLD_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(allocator.TRIM_THRESHOLD_BYTES),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TRL_EXPERIMENTAL_SILENCE": "1",
}
_MICRO_BATCHES = (1, 2, 4, 8)

Result = dict[str, Any]
Trial = Callable[..., Result]  # `measure`, with all but the file given.


def add_options(parser: argparse.ArgumentParser) -> None:
    fresh = Path("runs", time.strftime("bench-%Y%m%d-%H%M%S"))
    parser.add_argument("--out", type=Path, default=fresh, help="a used one is continued")
    parser.add_argument("--repeats", type=int, default=3)


def medians(trials: dict[str, Trial], folder: Path, repeats: int) -> dict[str, Result]:
    """The trials take turns, so that a slow spell of the machine falls on all of them."""
    runs: dict[str, list[Result]] = {name: [] for name in trials}
    for repeat in range(1, repeats + 1):
        for name, trial in trials.items():
            result = trial(folder / f"{name}, run {repeat}.json")
            runs[name].append(result | {"step": result["rollout"] + result["update"]})
    return {name: _summary(results) for name, results in runs.items()}


def fastest_update(
    title: str, baselines: Mapping[str, Trial], played: Any, folder: Path
) -> tuple[str, Trial]:
    """Larger micro-batches are tried for as long as they help."""
    trials: dict[str, Trial] = {}
    results: dict[str, Result] = {}
    for baseline, trial in baselines.items():
        before = math.inf
        for size in _MICRO_BATCHES:
            name = f"{baseline}, micro-batch {size}"
            trials[name] = partial(trial, played=played, micro_batch=size)
            results[name] = trials[name](folder / f"{name}, update only.json", rollout="skip")
            if results[name]["update"] > before:
                break
            before = results[name]["update"]
    print_table(
        f"{title}: the baseline's settings, one update each",
        ["Settings", "Update s", "Peak GB"],
        [[name, f"{r['update']:.1f}", f"{r['peak_gb']:.1f}"] for name, r in results.items()],
    )
    fastest = min(results, key=lambda name: results[name]["update"])
    return fastest, trials[fastest]


def check_same_work(ours: Result, theirs: Result, folder: Path) -> None:
    if not math.isclose(ours["grad_norm"], theirs["grad_norm"], rel_tol=0.01):
        sys.exit(f"the gradients differ, so the trainers did not do the same work: see {folder}")


def _summary(results: list[Result]) -> Result:
    keys, steps = ("rollout", "update", "step", "peak_gb"), [r["step"] for r in results]
    middle = {key: statistics.median(result[key] for result in results) for key in keys}
    return results[0] | middle | {"fastest": min(steps), "slowest": max(steps)}


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    print(title, "", *lines, "", sep="\n", flush=True)


def measure(
    file: Path,
    function: str,
    workload: Workload,
    library: Path | None = None,
    python: Path | str = sys.executable,
    **arguments: Any,
) -> Result:
    """Call `function`, as `module.name`. A result that is already in `file` is not measured again.

    `library` goes first on the import path of `python`.
    """
    if not file.exists():
        print(f"measuring {file.with_suffix('')}", file=sys.stderr)
        file.parent.mkdir(parents=True, exist_ok=True)
        path = os.pathsep.join(map(str, filter(None, [library, _ROOT])))
        with file.with_suffix(".log").open("w") as log:
            status = subprocess.run(
                [python, "-m", __name__, str(file)],
                input=json.dumps([function, asdict(workload), arguments]).encode(),
                env=os.environ | _VARIABLES | {"PYTHONPATH": path},
                stdout=log,
                stderr=log,
            ).returncode
        if status:
            raise SystemExit(f"{file.stem} ended with status {status}: see {log.name}")
    return json.loads(file.read_text())


def peak_bytes() -> int:
    """Of this process: on the GPU if there is one, or else all that was ever resident."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _main(file: Path) -> None:
    function, fields, arguments = json.load(sys.stdin)
    if "played" in arguments:
        arguments["played"] = [
            [[Exchange(*map(tuple, turn)) for turn in episode] for episode in step]
            for step in arguments["played"]
        ]
    module, name = function.split(".")
    call = getattr(importlib.import_module(f"benchmarks.speed.{module}"), name)
    result = call(Workload(**fields), **arguments)
    file.write_text(json.dumps({"peak_gb": peak_bytes() / 1e9} | result))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
