"""`make bench-scaling`: our step at ten times the turns and ten times the episodes."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import transformers

from benchmarks.speed.arithmetic import Need
from benchmarks.speed.trial import Trial, add_options, measure, medians, print_table
from benchmarks.speed.workload import Workload


def main() -> None:
    parser = argparse.ArgumentParser(description="How time and memory grow with the step.")
    add_options(parser)
    options = parser.parse_args()
    base = Workload(str(_small_model(options.out / "model")))
    for title, history in (("Full history", None), ("Windowed", 1)):
        first = replace(base, history_turns=history)
        works = {
            "reference": first,
            "10 x turns": replace(first, turns=10 * first.turns),
            "10 x episodes": replace(first, groups=10 * first.groups),
        }
        _report(title, works, options.out / title.lower().replace(" ", "_"), options.repeats)


def _report(title: str, works: dict[str, Workload], folder: Path, repeats: int) -> None:
    trials: dict[str, Trial] = {
        name: partial(measure, function="ours.step", workload=work) for name, work in works.items()
    }
    results, rows = medians(trials, folder, repeats), []
    needs = {name: Need.of(works[name], results[name]["replies"][-1]) for name in works}
    for name, result in results.items():
        need, first = needs[name], results["reference"]
        rows.append(
            [
                name,
                f"{need.row_tokens:,}",
                f"{need.unique_tokens:,}",
                f"{result['computed_tokens']:,}",
                f"{need.flops / needs['reference'].flops:.1f}x",
                *(f"{result[t]:.1f} ({result[t] / first[t]:.1f}x)" for t in ("rollout", "update")),
                f"{result['peak_gb']:.2f}",
            ]
        )
    header = ["Step", "Row tokens", "Unique", "Computed", "Arithmetic", "Rollout s", "Update s"]
    print_table(title, [*header, "Peak GB"], rows)


def _small_model(folder: Path) -> Path:
    torch.manual_seed(0)
    shape = transformers.LlamaConfig(
        vocab_size=2048,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    transformers.LlamaForCausalLM(shape).save_pretrained(folder)
    return folder.resolve()


if __name__ == "__main__":
    main()
