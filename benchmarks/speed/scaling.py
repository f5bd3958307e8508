"""`make bench-scaling`: ten times the turns, ten times the episodes, and a large head."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import transformers

from agent_trainer.learner import head
from agent_trainer.model.architecture import empty_model
from agent_trainer.model.loading import choose_device
from benchmarks.speed.arithmetic import Need
from benchmarks.speed.trial import (
    Result,
    Trial,
    add_options,
    measure,
    medians,
    peak_bytes,
    print_table,
)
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
    result = measure(options.out / "head.json", "scaling.large_vocabulary", base)
    print(
        f"Log-probs and gradients of 4 x 4,096 tokens, with the head of Qwen2.5-3B: "
        f"{result['extra_gb']:.2f} GB beyond its weights, its inputs and their gradients"
    )


def large_vocabulary(_: Workload) -> Result:
    device = choose_device("auto")
    shape = transformers.Qwen2Config(vocab_size=151_936, hidden_size=2048, num_hidden_layers=0)
    model = empty_model(shape)
    model.lm_head = torch.nn.Linear(shape.hidden_size, shape.vocab_size, False, device)
    hidden = torch.randn(4 * 4096, shape.hidden_size, device=device, requires_grad=True)
    targets = torch.randint(shape.vocab_size, (len(hidden),), device=device)
    before = peak_bytes()
    torch.stack(head.score(model, hidden, targets, 1.0, "float32")).sum().backward()
    return {"extra_gb": (peak_bytes() - before - hidden.nbytes - model.lm_head.weight.nbytes) / 1e9}


def _report(title: str, works: dict[str, Workload], folder: Path, repeats: int) -> None:
    trials: dict[str, Trial] = {
        name: partial(measure, function="ours.step", workload=work) for name, work in works.items()
    }
    results, rows = medians(trials, folder, repeats), []
    needs = {name: Need.of(works[name], results[name]["played"][-1]) for name in works}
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
