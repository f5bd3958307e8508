"""`analysis show`: episodes as text for a terminal."""

import itertools
import json
import textwrap
from collections.abc import Iterator, Sequence

from analysis.failures.causes import CUT_OFF
from analysis.outlines import Outline, outlines_in
from analysis.reader import Row, episode_rows
from analysis.runs import Run, StepFile
from analysis.text import cell, harmless

_OUTCOMES = {"solved": "won", "unsolved": "lost", "error": "failed", "unknown": "not judged"}


def named_episode(run: Run, episode: str) -> Iterator[str]:
    file, rows = run.find_episode(episode)
    outlines = outlines_in(file.path)
    [outline] = (one for one in outlines if one.id == episode)
    return _transcript(outline, file, rows, outlines)


def latest_episodes(run: Run, count: int, won: bool, step: int | None) -> Iterator[str]:
    """The first lost episodes, or with `won` the first wins, of the latest step that has any.

    If none was lost, it gives any episodes of the latest step. `step` names the only step to read.
    """
    files = [file for file in run.newest_first() if step in (None, file.step)]
    for wanted in [("solved",)] if won else [("unsolved",), tuple(_OUTCOMES)]:
        for file in files:
            outlines = outlines_in(file.path)
            found = [one for one in outlines if one.outcome in wanted and not one.is_branch]
            for outline in _of_different_problems(found, count):
                yield from _transcript(outline, file, episode_rows(file.path, outline.id), outlines)
            if found:
                return
    place = "" if step is None else f" at step {step}"
    yield f"{run.folder} has no {'won ' if won else ''}episode{place}."


def _of_different_problems(outlines: Sequence[Outline], count: int) -> Iterator[Outline]:
    firsts: dict[str, Outline] = {}
    for outline in outlines:
        firsts.setdefault(outline.problem or outline.id, outline)
    return itertools.islice(firsts.values(), count)


def _transcript(
    outline: Outline, file: StepFile, rows: Sequence[Row], of_step: Sequence[Outline]
) -> Iterator[str]:
    verdict = _OUTCOMES[outline.outcome]
    if outline.cause:
        verdict += f" ({outline.cause}, from turn {outline.cause_turn})"
    place = f"{file.kind} step {file.step}"
    lines = [f"Episode {outline.id} of {place}: {verdict}, score {cell(outline.score, '+.3g')}"]
    if outline.cause == CUT_OFF and any(one.won_though_cut_off for one in of_step):
        lines.append("Others of this step were cut off too and won, so it may simply be wrong.")
    if error := rows[0].get("error"):
        lines.append(f"Error: {error}")
    if problem := (rows[0].get("reset_options") or {}).get("problem"):
        lines.append(f"Problem: {json.dumps(problem, ensure_ascii=False)}")
    for row in rows:
        lines += _turn(row)
    yield from map(harmless, [*lines, ""])


def _turn(row: Row) -> Iterator[str]:
    parent = row.get("parent_turn")
    yield f"\nTurn {row['turn']}"
    yield "  Prompt:" if parent is None else f"  Prompt, after turn {parent}:"
    yield _indented(row.get("input") or "")
    yield "  Reply, cut off:" if row.get("finish_reason") == "length" else "  Reply:"
    yield _indented(row["output"])
    parts = (f"{name} {value:+.3g}" for name, value in (row.get("reward_breakdown") or {}).items())
    if row.get("action"):
        yield f"  Action: {row['action']}"
    yield f"  Reward: {', '.join(parts) or cell(row.get('reward'), '+.3g')}"


def _indented(text: str) -> str:
    return textwrap.indent(harmless(text.strip("\n")), "    ")
