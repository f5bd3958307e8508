"""The comparison as text."""

import statistics
from collections.abc import Iterator, Sequence

from analysis.compare import intervals
from analysis.compare.conditions import Condition, applies, differences_of_test, differing, show
from analysis.runs import LeftOut
from analysis.summary import SHARES
from analysis.text import align, cell, harmless

_MAP_SHARES = ("retention", "inner_retention", "recall", "exact")


def format_comparison(conditions: Sequence[Condition]) -> str:
    header = ["Condition", "Against", "Seeds", "Boards", "Success%", "Difference", "By seed"]
    rows = [header + [SHARES[name] for name in _MAP_SHARES]]
    rows += [_row(condition, baseline(condition, conditions)) for condition in conditions]
    parts = [align(rows, left=2), "\n".join(map(harmless, _notes(conditions)))]
    if keys := differing([condition.settings for condition in conditions]):
        lines = [["Setting that differs", "Value", "In"]]
        for key in keys:
            holders: dict[str, list[str]] = {}
            for own in (own for own in conditions if applies(key, own.settings)):
                holders.setdefault(show(own.settings.get(key)), []).append(own.name)
            for number, (value, names) in enumerate(holders.items()):
                lines.append([key if number == 0 else "", value, ", ".join(names)])
        parts.append(align(lines, left=3))
    return "\n\n".join(parts)


def baseline(condition: Condition, conditions: Sequence[Condition]) -> Condition | None:
    """The condition to compare with: the runs behind evaluated checkpoints, or else the first."""
    sources = {result.source for result in condition.results if not condition.trained}
    for other in conditions:
        if sources & {result.run.folder for result in other.results}:
            return other
    return None if condition is conditions[0] else conditions[0]


def chance(conditions: Sequence[Condition]) -> list[float]:
    """The distinct success rates of the random agent."""
    series = (r.run.series("eval/random_success") for own in conditions for r in own.results)
    return sorted({own[max(own)] for own in series if own})


def _row(condition: Condition, base: Condition | None) -> list[str]:
    success = intervals.success(condition.counts)
    change = None
    if base:
        change = intervals.difference(condition.counts, base.counts, condition.seeds == base.seeds)
    shared = f" on {change.boards}" if change and success and change.boards < success.boards else ""
    seeds = (cell(100 * _rate(own), ".0f") for own in condition.counts if own)
    shares = (
        [
            r.summary[f"{name}_pct"]
            for r in condition.results
            if r.summary[f"{name}_pct"] is not None
        ]
        for name in _MAP_SHARES
    )
    return [
        condition.name,
        base.name if base else "",
        str(len(condition.results)),
        str(success.boards) if success else "n/a",
        _interval(success, ""),
        _interval(change, "+") + shared if base else "",
        " ".join(seeds),
        *(cell(statistics.fmean(own) if own else None) for own in shares),
    ]


def _interval(estimate: intervals.Estimate | None, sign: str) -> str:
    if estimate is None:
        return "n/a"
    mean, low, high = (f"{100 * x:{sign}.1f}" for x in (estimate.mean, estimate.low, estimate.high))
    return f"{mean} [{low}, {high}]"


def _failures(conditions: Sequence[Condition]) -> Iterator[str]:
    for own in conditions:
        boards = [board for counts in own.counts for board in counts.values()]
        if failed := sum(result.failed for result in own.results):
            solved, played = sum(s for s, _ in boards), sum(n for _, n in boards)
            yield f"Warning: the success of {own.name} is {LeftOut.of(solved, played, failed)}"
        if unjudged := sum(result.unjudged for result in own.results):
            yield f"Warning: the success of {own.name} is without {unjudged} unjudged episode(s)"
    runs = [result.run for own in conditions for result in own.results]
    by_step = [run.left_out("eval/random_success") for run in runs]
    for left_out in dict.fromkeys(own[max(own)] for own in by_step if own):
        yield f"Warning: chance is {left_out}"


def _unlike_the_metrics(conditions: Sequence[Condition]) -> Iterator[str]:
    for result in (result for own in conditions for result in own.results):
        if not result.counts or result.reported is None:
            continue
        reported, counted = f"{result.reported:.1%}", f"{_rate(result.counts):.1%}"
        if reported != counted:
            yield (
                f"Warning: {result.run.folder.name} solved {reported} by its metrics, "
                f"and {counted} by the rows that this table counts. An episode that ends before "
                "its first reply has no rows, and in a mix with a local task, the metric leaves "
                "out the clients' evaluations"
            )


def _rate(counts: intervals.Counts) -> float:
    return sum(solved for solved, _ in counts.values()) / sum(n for _, n in counts.values())


def _notes(conditions: Sequence[Condition]) -> Iterator[str]:
    yield "Last evaluations, with 95% intervals over boards and seeds. Differences pair by board."
    if rates := chance(conditions):
        yield f"Chance (random agent): {', '.join(f'{rate:.1%}' for rate in rates)}"
    yield from _failures(conditions)
    yield from _unlike_the_metrics(conditions)
    if unequal := differences_of_test([condition.results for condition in conditions]):
        yield f"Warning: the conditions did not take the same test: {', '.join(unequal)}"
    for own in conditions:
        if len(set(own.seeds)) < len(own.seeds):
            yield f"Warning: {own.name} has a seed twice, so its interval may be too narrow"
    if lone := [own.name for own in conditions if own.trained and len(own.seeds) == 1]:
        yield f"One seed only, so the interval is over boards alone: {', '.join(lone)}"
