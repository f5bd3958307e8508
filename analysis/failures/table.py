"""`analysis failures`: lost episodes by cause, for each step."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from analysis.failures.causes import CUT_OFF
from analysis.outlines import Outline, outlines_in
from analysis.runs import Run
from analysis.text import align

Count = dict[str, Any]


def count_steps(run: Run, kind: str, steps: Iterable[int], examples: int) -> Iterator[Count]:
    completed = run.series("train/episodes" if kind == "training" else "eval/episodes")
    for step in steps:
        count = count_causes(outlines_in(run.files[kind][step]), examples)
        with_rows = count["episodes"] - count["failed"]
        without_rows = max(0, completed.get(step, 0) - with_rows)
        yield {"kind": kind, "step": step, **count, "without_rows": without_rows}


def count_causes(outlines: Sequence[Outline], examples: int = 0) -> Count:
    """Counts episodes by outcome and cause. Branches are left out, as in success rates."""
    own = [outline for outline in outlines if not outline.is_branch]
    outcomes, causes = Counter(one.outcome for one in own), dict[str, Any]()
    for name, count in Counter(one.cause for one in own if one.cause).most_common():
        shown = [{"episode": one.id, "turn": one.cause_turn} for one in own if one.cause == name]
        causes[name] = {"count": count, "examples": shown[:examples]}
    return {
        "episodes": len(own),
        "lost": outcomes["unsolved"],
        "failed": outcomes["error"],
        "unknown": outcomes["unknown"],
        "won_though_cut_off": sum(one.won_though_cut_off for one in own),
        "causes": causes,
    }


def failure_lines(counts: Sequence[Count]) -> Iterator[str]:
    for kind in dict.fromkeys(count["kind"] for count in counts):
        own = [count for count in counts if count["kind"] == kind]
        yield f"Lost episodes in {kind}, by cause\n{_by_step(own)}\n"
        if examples := _examples(own):
            yield f"{examples}\n"
    won = sum(count["won_though_cut_off"] for count in counts)
    if won and CUT_OFF in _totals(counts):
        yield (
            f"{won} episode(s) were won although their replies were cut off too, so those that "
            f"are counted under {CUT_OFF} may simply be wrong."
        )
    if failed := sum(count["failed"] for count in counts):
        yield f"{failed} episode(s) failed with an error, and are neither lost nor won."
    if unknown := sum(count["unknown"] for count in counts):
        yield f"{unknown} episode(s) have no verdict of success, and are neither lost nor won."
    if unseen := sum(count["without_rows"] for count in counts):
        yield f"{unseen} episode(s) ended before their first reply, and are not counted here."
    if _totals(counts):
        yield "To read an episode: agent-analysis show RUN ID"


def _totals(counts: Sequence[Count]) -> Counter[str]:
    totals = Counter[str]()
    for count in counts:
        totals.update({name: cause["count"] for name, cause in count["causes"].items()})
    return totals


def _by_step(counts: Sequence[Count]) -> str:
    names = [name for name, _ in _totals(counts).most_common()]
    rows = [["Step", "Episodes", "Lost", *names]]
    for count in counts:
        causes = (count["causes"].get(name, {}).get("count", 0) for name in names)
        rows.append(list(map(str, (count["step"], count["episodes"], count["lost"], *causes))))
    return align(rows)


def _examples(counts: Sequence[Count]) -> str:
    totals, rows = _totals(counts), [["Cause", "Share", "Latest examples"]]
    for name, total in totals.most_common():
        latest = next(count for count in reversed(counts) if name in count["causes"])
        shown = (f"{e['episode']} (turn {e['turn']})" for e in latest["causes"][name]["examples"])
        rows.append([name, f"{total / totals.total():.0%}", ", ".join(shown)])
    return align(rows, left=3) if totals else ""
