"""How much sampling each unbiased estimator needs for a gradient of the same noise.

    python -m benchmarks.study.gradient_noise MODEL [--steps 96]

All these estimators have the same mean, which is small beside the noise of one mini-batch. So a
gradient's squared norm estimates its variance, and that times the tokens behind it is its cost.
"""

import argparse
import statistics
import tempfile

import agent_trainer as at
from benchmarks.study import arms

# Each step is one group, and the weights do not move.
_FROZEN = ("experiment=pomdp_tiny", "optim.lr=1e-12", "algo.kl_coef=0", "run.eval_every=0")
_ESTIMATORS = {
    "8 episodes, no forks": (8, ("algo.advantage=rloo", "algo.aggregation=constant")),
    "4 episodes, 1 branch each": (4, ("algo=forked",)),
    "4 episodes, 1 branch each, up to turn 15": (
        4,
        ("algo=forked", "forked_rollouts.last_turn=15"),
    ),
    "2 episodes, 3 branches each": (2, ("algo=forked", "forked_rollouts.branches=3")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="The noise of forked rollouts' gradient.")
    parser.add_argument("model", help="a run or a checkpoint of the study's imitation")
    parser.add_argument("--steps", type=int, default=96, help="groups for each estimator")
    options = parser.parse_args()
    costs = {name: _costs(options.model, options.steps, *own) for name, own in _ESTIMATORS.items()}
    plain = statistics.fmean(next(iter(costs.values())))
    for name, own in costs.items():
        error = statistics.stdev(own) / len(own) ** 0.5
        print(f"| {name} | {statistics.fmean(own) / plain:.1f} ± {error / plain:.1f} |")


def _costs(model: str, steps: int, episodes: int, settings: tuple[str, ...]) -> list[float]:
    """For each group, its gradient's squared norm times the mean tokens of a group."""
    with tempfile.TemporaryDirectory() as folder:
        sizes = ("rollout.groups_per_step=1", f"rollout.episodes_per_group={episodes}")
        place = (f"run.dir={folder}/run", f"run.steps={steps}", "run.save_every=0")
        usual = (*arms.EVERY_RUN, *arms.SAMPLING_SETTINGS, *_FROZEN)
        rows = at.train(*usual, *sizes, *place, *settings, model=model).metrics[1:]
    tokens = statistics.fmean(row["tokens/sampled"] for row in rows)
    return [(row["train/grad_norm"] or 0) ** 2 * tokens for row in rows]


if __name__ == "__main__":
    main()
