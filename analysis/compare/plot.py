"""The comparison as a picture: learning curves, and where each condition ends."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.charts import chance_line, line, styled
from analysis.compare import intervals
from analysis.compare.conditions import Condition
from analysis.compare.table import chance
from analysis.text import harmless


def save_plot(conditions: Sequence[Condition], path: Path) -> None:
    with styled():
        figure = Figure(figsize=(10, max(3.8, 0.3 * len(conditions))))
        curves, ends = figure.subplots(1, 2, width_ratios=(3, 2))
        for index, condition in enumerate(conditions):
            colour, final = f"C{index}", intervals.success(condition.counts)
            if final is None:
                continue
            if condition.trained:
                _curve(curves, condition, colour)
            elif not condition.results[0].source:
                label = harmless(condition.name)
                curves.axhline(100 * final.mean, color=colour, linestyle="--", label=label)
            ends.hlines(index, 100 * final.low, 100 * final.high, color=colour)
            ends.plot(100 * final.mean, index, "o", color=colour)
        for rate in chance(conditions):
            chance_line(curves, rate)
            ends.axvline(100 * rate, color="grey", linestyle=":")
        curves.set(
            title="Held-out success, with the range of seeds",
            xlabel="step",
            ylabel="%",
            ylim=(0, 102),
        )
        if curves.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower left", ncols=5)
        ends.set_yticks(range(len(conditions)), [harmless(own.name) for own in conditions])
        ends.set(title="At the end, with 95% intervals", xlabel="%", xlim=(0, 102))
        ends.set_ylim(len(conditions) - 0.5, -0.5)
        figure.savefig(path, dpi=110)


def _curve(axes: Axes, condition: Condition, colour: str) -> None:
    series = [result.run.series("eval/success") for result in condition.results]
    steps = sorted(set.intersection(*map(set, series)))
    rates = {step: [100 * own[step] for own in series] for step in steps}
    means = {step: statistics.fmean(own) for step, own in rates.items()}
    line(axes, means, harmless(condition.name), color=colour)
    low, high = (list(map(end, rates.values())) for end in (min, max))
    axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
