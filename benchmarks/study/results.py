"""The study's tables and its curves."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from analysis.charts import styled
from analysis.compare.conditions import Result, read_conditions
from analysis.compare.intervals import Counts, Estimate, difference, success
from analysis.text import cell
from benchmarks.study import arms
from benchmarks.study.runs import Choice, Trial

_MAP_COLUMNS = {"Percept%": "perception_pct", "Recall%": "recall_pct", "Exact%": "exact_pct"}


def validation_lines(choices: Mapping[Trial, Choice]) -> Iterator[str]:
    """Takes the trials of one size."""
    yield from _head("Arm", "Validation", "By seed", "Tokens to reach GRPO's last result")
    grpo = [trial for trial in choices if trial.arm == arms.GRPO]
    goal = statistics.fmean(list(trial.curve().values())[-1][1] for trial in grpo)
    for arm, trials in _by_arm(choices).items():
        rates = [100 * choices[trial].success for trial in trials]
        curve = [] if arm == arms.IMITATION else _mean_curve(trials)
        reached = next((f"{tokens:,.0f}" for tokens, rate in curve if rate >= goal - 1e-9), "never")
        by_seed = ", ".join(f"{rate:.0f}" for rate in rates)
        yield _row(arm, f"{statistics.fmean(rates):.1f}", by_seed, reached if curve else "")


def test_lines(choices: Mapping[Trial, Choice], tests: Mapping[Trial, Path]) -> Iterator[str]:
    """The baseline and the best RL arm are both chosen on the validation layouts."""
    by_arm = _by_arm(choices)
    results = {arm: [_result(tests[trial]) for trial in trials] for arm, trials in by_arm.items()}
    ranked = sorted(by_arm, key=lambda arm: -sum(choices[t].success for t in by_arm[arm]))
    baseline = next(arm for arm in ranked if arm in arms.BASELINES)
    best = next(arm for arm in ranked if arm not in arms.BASELINES)
    others = dict.fromkeys([arms.IMITATION, baseline])
    yield from _head("Arm", "Test", *(f"Gain over {other}" for other in others), *_MAP_COLUMNS)
    for arm, own in results.items():
        gains = (_shown(_gain(own, results[other]), "+.1f") for other in others)
        maps = (_mean([result.summary[key] for result in own]) for key in _MAP_COLUMNS.values())
        name = f"**{arm}**" if arm == best else arm
        yield _row(name, _shown(success(_counts(own)), ".1f"), *gains, *map(cell, maps))


def _gain(results: Sequence[Result], baseline: Sequence[Result]) -> Estimate | None:
    if results is baseline:
        return None
    return difference(_counts(results), _counts(baseline), paired_seeds=True)


def _counts(results: Sequence[Result]) -> list[Counts]:
    return [result.counts for result in results]


def save_curves(choices: Mapping[Trial, Choice], path: Path) -> None:
    sizes = list(dict.fromkeys(trial.size for trial in choices))
    with styled():
        figure = Figure(figsize=(4.5 * len(sizes), 3.4))
        for size, axes in zip(sizes, figure.subplots(1, len(sizes), squeeze=False)[0], strict=True):
            own = _by_arm({trial: one for trial, one in choices.items() if trial.size == size})
            for arm in (arm for arm in own if arm != arms.IMITATION):
                tokens, rates = zip(*_mean_curve(own[arm]), strict=True)
                axes.plot([n / 1e6 for n in tokens], [100 * rate for rate in rates], label=arm)
            axes.set(title=f"{size} demonstrations", xlabel="sampled tokens (millions)")
            axes.set(ylabel="greedy success on validation layouts (%)")
            axes.legend()
        figure.savefig(path, dpi=110)


def _by_arm(choices: Mapping[Trial, Choice]) -> dict[str, list[Trial]]:
    names = dict.fromkeys(trial.arm for trial in choices)
    return {arm: [trial for trial in choices if trial.arm == arm] for arm in names}


def _mean_curve(trials: Sequence[Trial]) -> list[tuple[float, float]]:
    """Over the seeds, at the steps that all of them reached within the budget."""
    points = zip(*(trial.curve().values() for trial in trials), strict=False)
    return [
        (statistics.fmean(n for n, _ in own), statistics.fmean(rate for _, rate in own))
        for own in points
    ]


def _result(folder: Path) -> Result:
    [condition] = read_conditions([folder])
    return condition.results[0]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _shown(estimate: Estimate | None, form: str) -> str:
    if estimate is None:
        return ""
    mean, low, high = (100 * value for value in (estimate.mean, estimate.low, estimate.high))
    return f"{mean:{form}} [{low:{form}}, {high:{form}}]"


def _head(*titles: str) -> list[str]:
    return [_row(*titles), _row(*["---"] * len(titles))]


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
