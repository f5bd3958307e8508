"""All that the page shows beside its episodes."""

from collections.abc import Sequence
from typing import Any

from analysis.map_table import table_cells
from analysis.report.curves import failure_charts, learning_charts, map_charts
from analysis.report.steps import Step
from analysis.runs import Run
from analysis.summary import missing_board_note


def overview(run: Run, steps: Sequence[Step], sampling: str | None) -> dict[str, Any]:
    """The page's headline, charts and tables. `sampling` is a note on what `steps` leaves out."""
    has_maps = any(step.summary["map_pct"] is not None for step in steps)
    return {
        "run": run.folder.resolve().name,
        "headline": _headline(run),
        "failed": _failed_note(run),
        "sampling": sampling,
        "learning": learning_charts(run, steps),
        "failures": failure_charts(steps),
        "maps": map_charts(steps) if has_maps else [],
        "board_note": missing_board_note([step.summary for step in steps]) if has_maps else None,
        "tables": {
            kind: table_cells([step.summary for step in steps if step.kind == kind])
            for kind in (run.files if has_maps else ())
        },
        "settings": [[key, str(value)] for key, value in run.settings.items()],
    }


def _headline(run: Run) -> list[tuple[str, str]]:
    def rate(name: str, step: int) -> str:
        mean, low, high = (run.series(name + end).get(step) for end in ("", "_low", "_high"))
        interval = f" [{low:.1%}, {high:.1%}]" if None not in (low, high) else ""
        left_out = run.left_out(name).get(step)
        return f"{mean:.1%}{interval}" + (f" ({left_out})" if left_out else "")

    steps = list(run.series("eval/success"))
    ends = dict.fromkeys(steps[:1] + steps[-1:])
    figures = [(_evaluated(run, step), rate("eval/success", step)) for step in ends]
    chance = list(run.series("eval/random_success"))[-1:]
    if met := sum(run.series("groups/also_evaluated").values()):
        figures.append(("Training groups that had an evaluated problem", f"{met:,.0f}"))
    return [("Chance (random agent)", rate("eval/random_success", n)) for n in chance] + figures


def _evaluated(run: Run, step: int) -> str:
    what, settings = f"Held-out success at step {step}", run.settings
    if settings.get("mode") == "eval":
        agent, model = settings.get("eval.agent"), settings.get("model.path")
        who = (model or "an untrained model") if agent == "model" else f"the {agent} agent"
        what = f"Success of {who}"
    episodes, problems, unjudged = (
        run.series(f"eval/{name}").get(step)
        for name in ("episodes", "problems", "unjudged_episodes")
    )
    what += f", in {episodes} episodes on {problems} problems" if problems else ""
    return what + (f", of which {unjudged} episodes are unjudged and left out" if unjudged else "")


def _failed_note(run: Run) -> str | None:
    kinds = {"training": "train", "held-out": "eval"}
    counts = {kind: sum(run.series(f"{of}/failed_episodes").values()) for kind, of in kinds.items()}
    if not (failed := [f"{count:,.0f} {kind}" for kind, count in counts.items() if count]):
        return None
    return (
        f"{' and '.join(failed)} episode(s) failed with an error, and the curves leave them out. "
        "A bar on a success curve runs from the rate if all of them were lost to the rate if all "
        "were won."
    )
