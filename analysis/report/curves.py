"""The report's plots. One with nothing to show is left out."""

import base64
import io
from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.charts import chance_line, line, styled
from analysis.report.sample import Step
from analysis.runs import Run
from analysis.summary import AGES

_QUALITIES = {
    "map": "valid map",
    "perception": "perception",
    "retention": "retention",
    "recall": "object recall",
    "exact": "exact map",
    "hallucination": "hallucination",
}
_EXACT_SHARES = ["under 25", "25 to 50", "50 to 75", "75 to 99", "100"]

Plots = list[tuple[str, str]]  # Titles and data addresses.


def learning_plots(run: Run, steps: Sequence[Step]) -> Plots:
    if len(run.metrics) < 2:  # As for other trainers' dumps.
        figures = {
            "Score": "score",
            "Thinking (characters)": "think_len",
            "Valid actions (%)": "act_pct",
        }
        return _plots(
            {t: partial(_figure, steps, name) for t, name in figures.items() if steps[1:]}
        )
    drawings = {"Success (%)": partial(_success, run, "")}
    drawings |= {f"Success on {task} (%)": partial(_success, run, f"{task}/") for task in run.tasks}
    both = {"training": "train/", "held out": "eval/"}
    plain = {
        "Score": {label: f"{part}score" for label, part in both.items()},
        "KL to the starting model": {"mean": "train/kl"},
        "Entropy": {"mean": "train/entropy"},
        "Reply length (tokens)": {label: f"{part}reply_tokens" for label, part in both.items()},
        "Share of invalid replies": {label: f"{part}invalid_share" for label, part in both.items()},
    }
    titles = {"tool_calls": "Tool calls an episode", "tool_errors": "Tool errors an episode"}
    for name in (name for row in run.metrics for name in row if name.startswith("train/reward/")):
        titles[name.removeprefix("train/")] = f"Reward: {name.removeprefix('train/reward/')}"
    for name, title in titles.items():
        plain[title] = {label: part + name for label, part in both.items()}
    return _plots(drawings | {title: partial(_metrics, run, own) for title, own in plain.items()})


def map_plots(steps: Sequence[Step]) -> Plots:
    kinds = {
        kind: [s for s in steps if s.kind == kind] for kind in dict.fromkeys(s.kind for s in steps)
    }
    newest = [own[-1] for own in kinds.values()]
    drawings = {
        f"MAP quality in {k} (%)": partial(_quality, own) for k, own in kinds.items() if own[1:]
    }
    drawings["Retention (%)"] = partial(_retention, kinds.get("evaluation") or steps)
    drawings["Success against map quality (%)"] = partial(_success_by_quality, newest)
    return _plots(drawings)


def _plots(drawings: dict[str, partial[None]]) -> Plots:
    return [(title, image) for title, draw in drawings.items() if (image := _image(draw))]


def _image(draw: Callable[[Axes], None]) -> str | None:
    with styled():
        figure = Figure(figsize=(4.2, 2.7))
        draw(axes := figure.subplots())
        if not axes.has_data():
            return None
        if len(axes.get_legend_handles_labels()[0]) > 1 or axes.patches:
            figure.legend(loc="outside upper center", ncols=3, columnspacing=1, handlelength=1.5)
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _success(run: Run, task: str, axes: Axes) -> None:
    line(axes, run.series(f"train/{task}success"), "training", 100, color="C0")
    line(axes, run.series(f"eval/{task}success"), "held out", 100, color="C1")
    low, high = (run.series(f"eval/{task}success_{end}") for end in ("low", "high"))
    if steps := sorted(low.keys() & high.keys()):
        bounds = [[100 * end[step] for step in steps] for end in (low, high)]
        axes.fill_between(steps, bounds[0], bounds[1], color="C1", alpha=0.15, linewidth=0)
    for part, colour in (("train", "C0"), ("eval", "C1")):
        for step, left_out in run.left_out(f"{part}/{task}success").items():
            axes.vlines(step, 100 * left_out.least, 100 * left_out.most, color=colour, alpha=0.5)
    for rate in list(run.series(f"eval/{task}random_success").values())[-1:]:
        chance_line(axes, rate)
    for name, colour in (("bare", "C2"), ("placebo", "C3")):  # Of a skill model's executor.
        line(axes, run.series(f"eval/{task}{name}_success"), name, 100, color=colour)
    axes.set(xlabel="step", ylim=(-2, 102))


def _metrics(run: Run, names: dict[str, str], axes: Axes) -> None:
    for colour, (label, name) in enumerate(names.items()):
        line(axes, run.series(name), label, color=f"C{colour}")
    if axes.has_data() and axes.dataLim.y0 >= 0:  # Or a flat curve would look like a storm.
        top = 1.1 * axes.dataLim.y1 or 1
        axes.set_ylim(-top / 50, top)
    axes.set(xlabel="step")


def _figure(steps: Sequence[Step], name: str, axes: Axes) -> None:
    line(axes, _by_step(steps, name), name)
    axes.set(xlabel="step")


def _by_step(steps: Sequence[Step], name: str) -> dict[int, float]:
    return {s.summary["step"]: s.summary[name] for s in steps if s.summary[name] is not None}


def _quality(steps: Sequence[Step], axes: Axes) -> None:
    for colour, (name, label) in enumerate(_QUALITIES.items()):
        line(axes, _by_step(steps, f"{name}_pct"), label, color=f"C{colour}")
    axes.set(xlabel="step", ylim=(-2, 102))


def _retention(steps: Sequence[Step], axes: Axes) -> None:
    for step in [*steps[:-1][:1], steps[-1]]:
        shares = {n: v for n, v in enumerate(step.summary["retention_by_age"]) if v is not None}
        line(axes, shares, _name(step))
    axes.set_xticks(range(len(AGES)), AGES)
    axes.set(xlabel="turns since the cell was last in view", ylim=(-2, 102))


def _success_by_quality(steps: Sequence[Step], axes: Axes) -> None:
    width = 0.8 / len(steps)
    for index, step in enumerate(steps):
        bins: dict[int, list[bool]] = {}
        for episode in step.outlines:
            if episode.maps and episode.success is not None:
                bins.setdefault(4 * episode.exact_maps // episode.maps, []).append(episode.success)
        if bins:
            places = [n - 0.4 + (index + 0.5) * width for n in bins]
            rates = [100 * sum(map(bool, own)) / len(own) for own in bins.values()]
            bars = axes.bar(places, rates, width, label=_name(step))
            axes.bar_label(bars, [f"{len(own)}" for own in bins.values()], fontsize=7)
    axes.set_xticks(range(len(_EXACT_SHARES)), _EXACT_SHARES)
    label = "turns with an exact map (%); numbers count episodes"
    axes.set(xlabel=label, xlim=(-0.5, 4.5), ylim=(0, 110))


def _name(step: Step) -> str:
    return f"{step.kind}, step {step.summary['step']}"
