"""The report's charts, as data that `charts.js` draws. One with nothing to show is left out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from analysis.report.steps import EXACT_SHARES, Step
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
_PARTS = {"train": ("training", "training"), "eval": ("held out", "evaluation")}  # Label and kind.
_MOST_CAUSES = 8

Chart = dict[str, Any]
Line = dict[str, Any]


def learning_charts(run: Run, steps: Sequence[Step]) -> list[Chart]:
    if len(run.metrics) < 2:  # As for other trainers' dumps.
        figures = {
            "Score": "score",
            "Thinking (characters)": "think_len",
            "Valid actions (%)": "act_pct",
        }
        own = steps if steps[1:] else ()
        return _filled(_chart(t, [_of_steps(own, name, name)]) for t, name in figures.items())
    titles = {
        "score": "Score",
        "kl": "KL to the starting model",
        "entropy": "Entropy",
        "reply_tokens": "Reply length (tokens)",
        "invalid_share": "Share of invalid replies",
        "tool_calls": "Tool calls an episode",
        "tool_errors": "Tool errors an episode",
    }
    names = list(dict.fromkeys(name for row in run.metrics for name in row))
    for name in (name for name in names if name.startswith("train/reward/")):
        titles[name.removeprefix("train/")] = f"Reward: {name.removeprefix('train/reward/')}"
    charts = [_success(run, "Success (%)", "")]
    charts += [_success(run, f"Success on {task} (%)", f"{task}/") for task in run.tasks]
    for name, title in titles.items():
        lines = [_line(label, run.series(f"{p}/{name}"), k) for p, (label, k) in _PARTS.items()]
        charts.append(_chart(title, lines))
    information = [
        _line(name.removeprefix("information/").rpartition("/")[0], run.series(name), "training")
        for name in names
        if name.startswith("information/") and name.endswith("/mutual_summed")
    ]
    return _filled([*charts, _chart("Mutual information with the prompt (nats)", information)])


def failure_charts(steps: Sequence[Step]) -> list[Chart]:
    """The commonest causes as shares of all judged episodes. All causes sum to the share lost."""
    charts, totals = [], Counter[str]()
    for step in steps:
        totals.update({name: one["count"] for name, one in step.failures["causes"].items()})
    names = [name for name, _ in totals.most_common(_MOST_CAUSES)]
    for kind, own in _by_kind(steps).items():
        lines = []
        for name in names if any(step.failures["causes"] for step in own) else ():
            shares = {
                step.step: 100 * step.failures["causes"].get(name, {}).get("count", 0) / judged
                for step in own
                if (judged := _judged(step))
            }
            lines.append(_line(name, shares, kind) | {"cause": name})
        charts.append(_chart(f"Causes of failure in {kind} (% of episodes)", lines))
    return _filled(charts)


def map_charts(steps: Sequence[Step]) -> list[Chart]:
    kinds, charts = _by_kind(steps), []
    for kind, own in kinds.items():
        lines = [_of_steps(own, f"{name}_pct", label) for name, label in _QUALITIES.items()]
        charts.append(_chart(f"MAP quality in {kind} (%)", lines if own[1:] else [], top=100))
    ends = kinds.get("evaluation") or steps
    retention = [
        _line(_name(step), dict(enumerate(step.summary["retention_by_age"])))
        for step in [*ends[:-1][:1], *ends[-1:]]
    ]
    age = "turns since the cell was last in view"
    charts.append(_chart("Retention (%)", retention, top=100, axis=age, categories=AGES))
    by_quality = [_success_by_quality(own[-1]) for own in kinds.values()]
    axis = {"axis": "turns with an exact map (%)", "categories": EXACT_SHARES}
    return _filled(
        [*charts, _chart("Success against map quality (%)", by_quality, top=100, **axis)]
    )


def _chart(title: str, lines: Sequence[Line], **more: Any) -> Chart:
    return {"title": title, "lines": list(lines), "axis": "step", **more}


def _line(label: str, values: Mapping[int, Any], kind: str | None = None, scale: int = 1) -> Line:
    """One line of a chart. If it has a `kind`, clicking a point opens that step."""
    points = [[x, scale * y] for x, y in values.items() if y is not None]
    return {"label": label, "kind": kind, "points": points}


def _filled(charts: Iterator[Chart] | Sequence[Chart]) -> list[Chart]:
    return [chart for chart in charts if any(line["points"] for line in chart["lines"])]


def _success(run: Run, title: str, task: str) -> Chart:
    lines = []
    for part, (label, kind) in _PARTS.items():
        name = f"{part}/{task}success"
        low, high = run.series(f"{name}_low"), run.series(f"{name}_high")
        band = [[step, 100 * low[step], 100 * high[step]] for step in low if step in high]
        bars = [[n, 100 * out.least, 100 * out.most] for n, out in run.left_out(name).items()]
        lines.append(_line(label, run.series(name), kind, 100) | {"band": band, "bars": bars})
    for name in ("bare", "placebo"):  # The skill recipe's baselines.
        lines.append(_line(name, run.series(f"eval/{task}{name}_success"), scale=100))
    chance = [100 * rate for rate in run.series(f"eval/{task}random_success").values()]
    return _chart(title, lines, top=100, chance=chance[-1] if chance else None)


def _of_steps(steps: Sequence[Step], name: str, label: str) -> Line:
    values = {step.step: step.summary[name] for step in steps}
    return _line(label, values, steps[0].kind if steps else None)


def _success_by_quality(step: Step) -> Line:
    counts = step.by_map_quality
    played = {n: counts[n, True] + counts[n, False] for n in range(len(EXACT_SHARES))}
    rates = {n: counts[n, True] / count for n, count in played.items() if count}
    return _line(_name(step), rates, scale=100) | {"counts": [played[n] for n in rates]}


def _judged(step: Step) -> int:
    return step.failures["episodes"] - step.failures["failed"] - step.failures["unknown"]


def _by_kind(steps: Sequence[Step]) -> dict[str, list[Step]]:
    kinds = dict.fromkeys(step.kind for step in steps)
    return {kind: [step for step in steps if step.kind == kind] for kind in kinds}


def _name(step: Step) -> str:
    return f"{step.kind}, step {step.step}"
