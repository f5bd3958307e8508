"""Puts the report together. All text from a run is escaped, or set as text by the script."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2

from analysis.map_table import table_cells
from analysis.report.curves import learning_plots, map_plots
from analysis.report.sample import Step, read_steps
from analysis.runs import Run
from analysis.summary import missing_board_note

_HERE = Path(__file__).parent


def render(path: Path, max_steps: int = 10, max_mb: float = 12) -> str:
    run = Run.read(path)
    steps = read_steps(run, max_steps, max_mb * 1e6)
    script, style, template = (
        (_HERE / name).read_text(encoding="utf-8")
        for name in ("browser.js", "page.css", "page.html")
    )
    has_maps = any(step.summary["map_pct"] is not None for step in steps)
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=path.resolve().name,
        headline=_headline(run),
        sampling=_sampling_note(run, steps),
        failed=_failed_note(run),
        learning=learning_plots(run, steps),
        maps=map_plots(steps),
        board_note=missing_board_note([step.summary for step in steps]) if has_maps else None,
        tables={
            kind: table_cells([step.summary for step in steps if step.kind == kind])
            for kind in (run.files if has_maps else ())
        },
        settings=run.settings,
        data=_without_repeats([episode for step in steps for episode in step.shown]),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
    )
    return page.encode(errors="backslashreplace").decode()


def _without_repeats(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    """Turns repeat each other, so each becomes a list of places in one table of fields."""
    places: dict[str, int] = {}

    def listed(turn: dict[str, Any]) -> list[int]:
        return [places.setdefault(json.dumps(field), len(places)) for field in turn.items()]

    short = [episode | {"turns": list(map(listed, episode["turns"]))} for episode in episodes]
    return {"episodes": short, "fields": list(map(json.loads, places))}


def _headline(run: Run) -> list[tuple[str, str]]:
    def rate(name: str, step: int) -> str:
        mean, low, high = (run.series(name + end).get(step) for end in ("", "_low", "_high"))
        interval = f" [{low:.1%}, {high:.1%}]" if None not in (low, high) else ""
        left_out = run.left_out(name).get(step)
        return f"{mean:.1%}{interval}" + (f" ({left_out})" if left_out else "")

    steps = list(run.series("eval/success"))
    ends = dict.fromkeys(steps[:1] + steps[-1:])
    figures = [(f"Held-out success at step {n}", rate("eval/success", n)) for n in ends]
    chance = list(run.series("eval/random_success"))[-1:]
    return [("Chance (random agent)", rate("eval/random_success", n)) for n in chance] + figures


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


def _sampling_note(run: Run, steps: list[Step]) -> str | None:
    files = sum(map(len, run.files.values()))
    shown, read = (
        sum(len(getattr(step, part)) for step in steps) for part in ("shown", "outlines")
    )
    notes = []
    if len(steps) < files:
        notes.append(
            f"Maps and episodes come from {len(steps)} of the run's {files} trajectory files "
            "(--max_steps raises that)."
        )
    if shown < read:
        notes.append(
            f"The browser holds {shown:,} of {read:,} episodes read: for each step the highest KL, "
            "the worst and best score, and others at random (--max_mb raises that)."
        )
    return " ".join(["This is a sample.", *notes]) if notes else None
