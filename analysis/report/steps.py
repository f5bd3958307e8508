"""What the report keeps of each trajectory file that it reads."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analysis.failures.table import count_causes
from analysis.maps import Reading, naming_broken_boards
from analysis.outlines import Outline, episodes_in, settled
from analysis.reader import Row
from analysis.summary import Summary, Tally

EXACT_SHARES = ["under 25", "25 to 50", "50 to 75", "75 to 99", "100"]


@dataclass(frozen=True)
class Step:
    """The totals of one trajectory file. Their size does not grow with the file's."""

    kind: str
    step: int
    summary: Summary
    failures: dict[str, Any]
    # Episodes by their place in `EXACT_SHARES`, and by whether they were solved.
    by_map_quality: Counter[tuple[int, bool]]


def read_step(
    kind: str, step: int, path: Path, keep: Callable[[Sequence[Row]], None]
) -> tuple[Step, list[Outline]]:
    """Reads a file once. `keep` is given the rows of each episode as they pass."""
    tally, outlines, shares = Tally(), [], {}
    for outline, rows in episodes_in(path):
        with naming_broken_boards(f"episode {outline.id} of {path}"):
            turns = list(map(Reading.of, rows))
        for turn in turns:
            tally.add(turn)
        exact = [turn.verdicts["exact"]["map"] for turn in turns if turn.truth]
        if exact and not outline.is_branch:
            shares[outline.id] = (len(EXACT_SHARES) - 1) * sum(exact) // len(exact)
        outlines.append(outline)
        keep(rows)
    outlines = settled(outlines)
    qualities = Counter(
        (shares[one.id], one.outcome == "solved")
        for one in outlines
        if one.id in shares and one.outcome in ("solved", "unsolved")
    )
    return Step(kind, step, tally.summary(step), count_causes(outlines), qualities), outlines
