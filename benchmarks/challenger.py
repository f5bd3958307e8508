"""The challenger's boards against the generator's, from one warm start and for as many episodes.

It goes on from what `--out` holds, so seeds can also run side by side.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.console import rate
from agent_trainer.store.run_folder import RunFolder

_WINDOW = 10  # Steps at either end that the proposer's shares are averaged over.
_HEAD = (
    "Seed | Valid and new: first steps | last | In band: first steps | last | Solver episodes | "
    "Warm start | Challenger | Generator | Its episodes"
)


def _train(folder: Path, *overrides: str) -> list[dict[str, Any]]:
    settings = ["experiment=challenger", "cluster=inline", f"run.dir={folder}", *overrides]
    return RunFolder(run(load_config(settings))).read_metrics()


def _share(rows: list[dict[str, Any]], *outcomes: str) -> str:
    shares = (
        sum(row.get(f"outcomes/{name}", 0) for name in outcomes) / row["train/proposer/episodes"]
        for row in rows
    )
    return f"{statistics.fmean(shares):.1%}"


def _compare(out: Path, seed: int, overrides: list[str]) -> list[str]:
    common, own = [f"run.seed={seed}", *overrides], out / f"challenger-{seed}"
    start, *steps = _train(own, *common)
    episodes = sum(row.get("train/solver/episodes", 0) for row in steps)
    groups = episodes / load_config(["experiment=challenger", *common]).rollout.episodes_per_group
    per_step = max(1, round(groups / len(steps)))
    _, *generated = _train(
        out / f"generator-{seed}",
        *common,
        *("challenger=null", "warm_start.steps=0", f"model.path={own / 'checkpoints' / 'step_0'}"),
        *(
            f"rollout.groups_per_step={per_step}",
            f"run.steps={len(steps)}",
            f"optim.decay_steps={len(steps)}",
        ),
    )
    ends = steps[:_WINDOW], steps[-_WINDOW:]
    return [
        str(seed),
        *(_share(end, "in_band", "too_easy", "too_hard") for end in ends),
        *(_share(end, "in_band") for end in ends),
        str(episodes),
        *(rate(row, "eval/success") for row in (start, steps[-1], generated[-1])),
        str(sum(row["train/episodes"] for row in generated)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", type=Path, default=Path("runs/challenger-study"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_intermixed_args()
    rows = [_compare(options.out.resolve(), seed, options.overrides) for seed in options.seeds]
    for line in (_HEAD, " | ".join(["---"] * len(rows[0])), *map(" | ".join, rows)):
        print(f"| {line} |")


if __name__ == "__main__":
    main()
