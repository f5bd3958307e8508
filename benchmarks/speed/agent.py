"""An agent's step, against the fastest rollout and the fastest update of any other trainer."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.speed.arithmetic import Need
from benchmarks.speed.trial import (
    Result,
    Trial,
    check_same_work,
    fastest_update,
    measure,
    medians,
    print_table,
)
from benchmarks.speed.workload import Workload

_NO_DRAFTS = ["sampler.draft_tokens=0"]


def compare(
    work: Workload, trl: Mapping[str, Trial], rate: float, options: argparse.Namespace
) -> dict[str, float]:
    """`trl` has a trial for each release of TRL, and `rate` is the SGEMM rate."""
    kind = "full" if work.history_turns is None else "windowed"
    folder, ours = options.out / f"agent_{kind}", partial(measure, function="ours.step")
    played = ours(folder / "ours, run 1.json", workload=work)["played"]
    rows = partial(measure, function="baselines.rows_step", workload=work)
    updates: dict[str, Trial] = {"rows": rows}
    updates |= {name: partial(trial, workload=work) for name, trial in trl.items()}
    update: Trial
    if options.quick:
        name, update = "rows, micro-batch 1", partial(rows, played=played, micro_batch=1)
    else:
        name, update = fastest_update(f"Agent, {kind} history", updates, played, folder)
    samplers = _other_samplers(work, played, options)
    trials: dict[str, Trial] = {"ours": partial(ours, workload=work)}
    trials["ours, no drafts"] = _our_rollout(work, _NO_DRAFTS)
    trials |= samplers | {name: partial(update, rollout="skip")}
    results, need = medians(trials, folder, options.repeats), Need.of(work, played[-1])
    if not options.quick:  # Once, since it is there for its memory.
        recomputing = partial(ours, workload=work, overrides=["learner.recompute_activations=true"])
        results |= medians({"ours, recomputing": recomputing}, folder, 1)
    us, sampler = results["ours"], min((results[n] for n in samplers), key=lambda r: r["rollout"])
    check_same_work(us, results[name], folder)
    print_table(
        f"Agent, {kind} history: {need.reply_tokens:,} reply tokens, {need.unique_tokens:,} unique "
        f"tokens, {need.row_tokens:,} as a row a turn",
        ["Trainer", "Rollout s", "Update s", "Peak GB"],
        [[label, *_cells(result)] for label, result in results.items()],
    )
    figures = {
        "speedup_agent": (sampler["rollout"] + results[name]["update"]) / us["step"],
        "sampler_speedup": sampler["rollout"] / us["rollout"],
        "draft_speedup": results["ours, no drafts"]["rollout"] / us["rollout"],
        "draft_acceptance": us["draft_acceptance"] or 0,
        "update_share_of_sgemm": need.update_flops / us["update"] / rate,
        "peak_gb_agent": us["peak_gb"],
        "baseline_peak_gb_agent": max(sampler["peak_gb"], results[name]["peak_gb"]),
    }
    if not options.quick:
        figures["peak_gb_recomputing_agent"] = results["ours, recomputing"]["peak_gb"]
    return {f"{figure}_{kind}": value for figure, value in figures.items()}


def other_batches(work: Workload, options: argparse.Namespace) -> dict[str, float]:
    """The samplers alone, with 8 and with 64 episodes."""
    figures = {}
    for groups in (1, 8):
        own, size = replace(work, groups=groups), groups * work.group_size
        folder, ours = options.out / f"batch_{size}", _our_rollout(own)
        timed = ours(folder / "ours, run 1.json")["played"][-1]
        first_turns = [[[prompt, reply[:4]] for prompt, reply in turns[:1]] for turns in timed]
        others = _other_samplers(own, [first_turns, timed], options)
        results = medians({"ours": ours} | others, folder, options.repeats)
        rows = [[label, f"{result['rollout']:.1f}"] for label, result in results.items()]
        print_table(f"{size} episodes", ["Sampler", "Rollout s"], rows)
        best = min(results[name]["rollout"] for name in others)
        figures[f"sampler_speedup_batch_{size}"] = best / results["ours"]["rollout"]
    return figures


def cost_of_drafts(work: Workload, options: argparse.Namespace) -> dict[str, float]:
    """At a temperature so high that replies are noise, which leaves nothing to copy."""
    noise = replace(work, temperature=100.0, system_tokens=20)
    trials = {"drafts": _our_rollout(noise), "no drafts": _our_rollout(noise, _NO_DRAFTS)}
    on, off = medians(trials, options.out / "nothing_to_copy", options.repeats).values()
    return {"draft_cost_with_nothing_to_copy": on["rollout"] / off["rollout"] - 1}


def _our_rollout(work: Workload, overrides: list[str] | None = None) -> Trial:
    return partial(measure, function="ours.rollout", workload=work, overrides=overrides or [])


def _other_samplers(
    work: Workload, played: list[object], options: argparse.Namespace
) -> dict[str, Trial]:
    trial = partial(measure, workload=work, played=played)
    samplers: dict[str, Trial] = {
        "generate, keeping its KV cache": partial(
            trial, function="baselines.generate_rollout", rollout="cached"
        )
    }
    if options.vllm:
        python = Path(options.vllm).absolute()
        samplers["vLLM"] = partial(trial, function="ours.vllm_rollout", python=python)
    return samplers


def _cells(result: Result) -> list[str]:
    return [f"{result[key]:.1f}" if result[key] else "" for key in ("rollout", "update", "peak_gb")]
