"""`make bench`: the reference step, ours beside the baselines. The last line printed is JSON.

First each baseline's fastest settings are found, from one update each. Then all trainers take
turns, several times, and their medians are compared.
"""

import argparse
import json
import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed.arithmetic import Need
from benchmarks.speed.trial import Result, Trial, add_options, measure, medians, print_table
from benchmarks.speed.workload import Workload

_MICRO_BATCHES = (1, 2, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description="One training step, against the baselines.")
    parser.add_argument("--trl", type=Path, nargs="+", required=True, help="folders with releases")
    parser.add_argument("--model", default=Workload.model)
    add_options(parser)
    options = parser.parse_args()
    full = Workload(options.model)
    windowed = replace(full, history_turns=1)
    rates = measure(options.out / "sgemm.json", "arithmetic.sgemm", full)
    best_rate = max(rates["stock"], rates["ours"])

    trl = partial(measure, function="baselines.trl_step", workload=full)
    releases = {f"TRL {path.name}": partial(trl, library=path.resolve()) for path in options.trl}
    rows = {"rows": partial(measure, function="baselines.rows_step", workload=windowed)}
    against_trl = _compare("Full history", full, releases, best_rate, options)
    against_rows = _compare("Windowed", windowed, rows, best_rate, options)
    summary = {
        **{f"{name}_full": value for name, value in against_trl.items()},
        **{f"{name}_windowed": value for name, value in against_rows.items()},
        "sgemm_gflops": best_rate / 1e9,
        "sgemm_gflops_stock": rates["stock"] / 1e9,
    }
    print(json.dumps({name: round(value, 2) for name, value in summary.items()}))


def _compare(
    title: str, work: Workload, baselines: Mapping[str, Trial], rate: float, options: Any
) -> dict[str, float]:
    folder = options.out / title.lower().replace(" ", "_")
    ours = partial(measure, function="ours.step", workload=work)
    replies = ours(folder / "ours, run 1.json")["replies"]
    name, best = _fastest(title, baselines, replies, folder)
    trials: dict[str, Trial] = {
        "ours": ours,
        "ours, without oneDNN": partial(ours, onednn=False),
        name: partial(best, rollout="plain"),
    }
    if work.history_turns is None:  # A window moves, so a cache of whole rows does not help it.
        trials[f"{name}, keeping its KV cache"] = partial(best, rollout="cached")
    results = medians(trials, folder, options.repeats)
    us, stock_kernels, them, *cached = results.values()
    if not math.isclose(us["grad_norm"], them["grad_norm"], rel_tol=0.01):
        sys.exit(f"the gradients differ, so the trainers did not do the same work: see {folder}")

    need = Need.of(work, replies[-1])
    print_table(
        f"{title}: {need.unique_tokens:,} unique tokens, {need.row_tokens:,} as a row a turn",
        ["Trainer", "Rollout s", "Update s", "Step s", "Range", "Peak GB", "Of SGEMM", "Grad norm"],
        [[label, *_cells(result, need.flops / rate)] for label, result in results.items()],
    )
    return {
        "speedup": them["step"] / us["step"],
        "update_speedup": them["update"] / us["update"],
        "speedup_without_onednn": them["step"] / stock_kernels["step"],
        **({"speedup_against_kv_cache": cached[0]["step"] / us["step"]} if cached else {}),
        "peak_gb": us["peak_gb"],
        "baseline_peak_gb": them["peak_gb"],
    }


def _fastest(
    title: str, baselines: Mapping[str, Trial], replies: Any, folder: Path
) -> tuple[str, Trial]:
    """Larger micro-batches are tried for as long as they help."""
    trials: dict[str, Trial] = {}
    results: dict[str, Result] = {}
    for baseline, trial in baselines.items():
        before = math.inf
        for size in _MICRO_BATCHES:
            name = f"{baseline}, micro-batch {size}"
            trials[name] = partial(trial, replies=replies, micro_batch=size)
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


def _cells(result: Result, ideal_seconds: float) -> list[str]:
    return [
        *(f"{result[name]:.1f}" for name in ("rollout", "update", "step")),
        f"{result['fastest']:.0f} to {result['slowest']:.0f}",
        f"{result['peak_gb']:.1f}",
        f"{ideal_seconds / result['step']:.0%}",
        f"{result['grad_norm']:.4f}",
    ]


if __name__ == "__main__":
    main()
