"""Runs the study, and prints its tables.

    python -m benchmarks.study [--no-test] [--out runs/study] [overrides]

Each run is the real command on one thread. Run it again to go on after a stop. Other overrides
need another --out. The test layouts are played only after every arm has been trained and chosen.
"""

import argparse
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from benchmarks.study import arms, results
from benchmarks.study.demonstrations import write_demonstrations
from benchmarks.study.runs import Study, Trial

T = TypeVar("T")


def main() -> None:
    options = _options()
    out = options.out.resolve()
    study = Study(
        out, options.tokens, options.eval_every, options.imitation_steps, options.overrides
    )
    out.mkdir(parents=True, exist_ok=True)
    for size in options.sizes:
        write_demonstrations(study.demonstrations(size), size)

    def trials(*names: str) -> list[Trial]:
        starts = [(size, seed) for size in options.sizes for seed in options.seeds]
        return [Trial(study, arm, size, seed) for size, seed in starts for arm in names]

    choices = _side_by_side(Trial.train, trials(arms.IMITATION), options.jobs)
    choices |= _side_by_side(Trial.train, trials(*options.arms), options.jobs)
    results.save_curves(choices, out / "curves.png")
    tested = [] if options.no_test else list(choices)
    tests = _side_by_side(lambda trial: trial.test(choices[trial]), tested, options.jobs)
    for size in options.sizes:
        own = {trial: choice for trial, choice in choices.items() if trial.size == size}
        print(f"\n{size} demonstrations\n", *results.validation_lines(own), sep="\n")
        if tests:
            print("", *results.test_lines(own, tests), sep="\n")


def _side_by_side(work: Callable[[Trial], T], trials: Sequence[Trial], jobs: int) -> dict[Trial, T]:
    pool, done = ThreadPoolExecutor(jobs), {}
    try:
        for trial, result in zip(trials, pool.map(work, trials), strict=True):
            print(f"{trial.folder.name} is done", flush=True)
            done[trial] = result
    finally:
        pool.shutdown(cancel_futures=True)
    return done


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Does RL beat imitation of few demonstrations?")
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="for every run")
    add("--sizes", type=int, nargs="+", default=[25, 100], help="numbers of demonstrations")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    names = list(arms.SAMPLING_ARMS)
    add("--arms", nargs="+", choices=names, default=names, help="beside imitation")
    add("--tokens", type=int, default=1_800_000, help="that each arm may sample")
    add("--eval-every", type=int, default=16, help="steps between validations")
    add("--imitation-steps", type=int, nargs="+", default=arms.IMITATION_STEPS)
    add("--no-test", action="store_true", help="leave the test layouts untouched")
    add("--jobs", type=int, default=2, help="runs at a time")
    add("--out", type=Path, default=Path("runs/study"))
    options = parser.parse_args()
    if arms.GRPO not in options.arms:
        parser.error(f"the other arms are measured against {arms.GRPO}: add it to --arms")
    return options


if __name__ == "__main__":
    main()
