"""Puts the report together. All text from a run is data, which the scripts set as text."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

import jinja2

from analysis.report.overview import overview
from analysis.report.sample import Sample, read_sample
from analysis.runs import Run

_HERE = Path(__file__).parent
_SCRIPTS = ("elements", "sources", "charts", "overview", "episode", "browser")


def render(path: Path, max_steps: int = 10, max_mb: float = 12) -> str:
    """Returns the HTML of the offline report."""
    run = Run.read(path)
    sample = read_sample(run, max_steps, max_mb * 1e6)
    about = overview(run, sample.steps, _sampling_note(run, sample))
    return page(about["run"], {"overview": about, **_without_repeats(sample.episodes)})


def page(title: str, data: dict[str, Any] | None) -> str:
    """Returns the page's HTML. Without `data`, the page fetches it from its server."""
    script = '"use strict";\n' + "".join(_asset(f"scripts/{name}.js") for name in _SCRIPTS)
    template = jinja2.Template(
        _asset("page.html"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    text = template.render(
        title=title,
        data=data,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_asset("page.css"),
    )
    return text.encode(errors="backslashreplace").decode()


def _asset(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


def _without_repeats(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    """Shrinks the episodes: each turn becomes indices into one table of distinct fields."""
    places: dict[str, int] = {}

    def listed(turn: dict[str, Any]) -> list[int]:
        return [places.setdefault(json.dumps(field), len(places)) for field in turn.items()]

    short = [episode | {"turns": list(map(listed, episode["turns"]))} for episode in episodes]
    return {"episodes": short, "fields": list(map(json.loads, places))}


def _sampling_note(run: Run, sample: Sample) -> str | None:
    files, shown, notes = sum(map(len, run.files.values())), len(sample.episodes), []
    if len(sample.steps) < files:
        notes.append(
            f"Maps, causes and episodes come from {len(sample.steps)} of the run's {files} "
            "trajectory files (--max_steps raises that)."
        )
    if shown < sample.episodes_read:
        notes.append(
            f"The browser holds {shown:,} of {sample.episodes_read:,} episodes read "
            "(--max_mb raises that)."
        )
    ending = "The command agent-analysis serve shows them all."
    return " ".join(["This is a sample.", *notes, ending]) if notes else None
