"""`make bench`: the reference step and an agent's, beside the baselines. Its last line is JSON.

First each baseline's fastest settings are found, from one update each. Then all trainers take
turns, several times, and their medians are compared.
"""

import argparse
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.speed import agent
from benchmarks.speed.arithmetic import Need
from benchmarks.speed.episodes import AGENT_RUN, agent_model
from benchmarks.speed.trial import (
    Result,
    Trial,
    add_options,
    check_same_work,
    fastest_update,
    measure,
    medians,
    print_table,
)
from benchmarks.speed.workload import Workload


def main() -> None:
    options = _options()
    reference = Workload(options.model)
    rates = measure(options.out / "sgemm.json", "arithmetic.sgemm", reference)
    rate = max(rates["stock"], rates["ours"])
    trl: dict[str, Trial] = {
        f"TRL {path.name}": partial(measure, function="baselines.trl_step", library=path.resolve())
        for path in options.trl
    }
    summary = {"sgemm_gflops": rate / 1e9, "sgemm_gflops_stock": rates["stock"] / 1e9}
    if options.only != "agent" and not options.quick:
        summary |= _reference_step(reference, trl, rate, options)
    if options.only != "reference":
        summary |= _agents_step(reference, trl, rate, options)
    print(json.dumps({name: round(value, 2) for name, value in summary.items()}))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="One training step, against the baselines.")
    parser.add_argument("--trl", type=Path, nargs="+", default=[], help="folders with releases")
    parser.add_argument("--vllm", help="a Python that has vLLM")
    parser.add_argument("--model", default=Workload.model, help="of the reference step")
    parser.add_argument("--agent-model", help=f"in place of the one that is trained in {AGENT_RUN}")
    parser.add_argument("--only", choices=["reference", "agent"])
    parser.add_argument("--quick", action="store_true", help="the agent's full history, no search")
    add_options(parser)
    options = parser.parse_args()
    if not (options.trl or options.quick):
        parser.error("name TRL's releases with --trl, as make bench does, or give --quick")
    return options


def _reference_step(
    full: Workload, trl: Mapping[str, Trial], rate: float, options: argparse.Namespace
) -> dict[str, float]:
    windowed = replace(full, history_turns=1)
    releases = {name: partial(trial, workload=full) for name, trial in trl.items()}
    rows = {"rows": partial(measure, function="baselines.rows_step", workload=windowed)}
    against_trl = _compare("Full history", full, releases, rate, options)
    against_rows = _compare("Windowed", windowed, rows, rate, options)
    return {
        **{f"{name}_full": value for name, value in against_trl.items()},
        **{f"{name}_windowed": value for name, value in against_rows.items()},
    }


def _agents_step(
    reference: Workload, trl: Mapping[str, Trial], rate: float, options: argparse.Namespace
) -> dict[str, float]:
    full = Workload.of_agent(options.agent_model or agent_model())
    figures = agent.compare(full, trl, rate, options)
    figures |= {n: figures[f"{n}_full"] for n in ("sampler_speedup", "update_share_of_sgemm")}
    if not options.quick:
        figures |= agent.compare(replace(full, history_turns=1), {}, rate, options)
        figures |= agent.other_batches(full, options) | agent.cost_of_drafts(reference, options)
    return figures


def _compare(
    title: str, work: Workload, baselines: Mapping[str, Trial], rate: float, options: Any
) -> dict[str, float]:
    folder = options.out / title.lower().replace(" ", "_")
    ours = partial(measure, function="ours.step", workload=work)
    played = ours(folder / "ours, run 1.json")["played"]
    name, best = fastest_update(title, baselines, played, folder)
    trials: dict[str, Trial] = {
        "ours": ours,
        "ours, without oneDNN": partial(ours, onednn=False),
        name: partial(best, rollout="plain"),
    }
    if work.history_turns is None:  # A window moves, so a cache of whole rows does not help it.
        trials[f"{name}, keeping its KV cache"] = partial(best, rollout="cached")
    results = medians(trials, folder, options.repeats)
    us, stock_kernels, them, *cached = results.values()
    check_same_work(us, them, folder)
    keeping = partial(ours, overrides=["learner.recompute_activations=auto"])
    results |= medians({"ours, recomputing only if it must": keeping}, folder, 1)

    need = Need.of(work, played[-1])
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
