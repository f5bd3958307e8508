"""Episodes turn by turn, with the true board beside the written map."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from analysis.map_table import rows_with_maps
from analysis.maps import Truth, judge


def describe_episodes(path: Path, limit: int) -> Iterator[str]:
    episodes = itertools.groupby(rows_with_maps(path), lambda item: item[0]["episode_id"])
    for name, turns in itertools.islice(episodes, limit):
        for index, (row, truth, written) in enumerate(turns):
            if index == 0:
                score = "n/a" if row.get("score") is None else f"{row['score']:.3f}"
                ending = f"success {row.get('success')}, ended by {row.get('end_reason')}"
                yield _harmless(f"\nEpisode {name}: score {score}, {ending}")
            reward = row.get("reward")
            reward = f"{reward:+.2f}" if isinstance(reward, int | float) else "n/a"
            yield _harmless(f"  turn {row['turn']}: action {row.get('action')}, reward {reward}")
            rest = row["output"]
            if truth:
                yield from _side_by_side(truth, written)
            if written and "PLAN:" in rest:
                rest = rest[rest.index("PLAN:") :]
            yield from (f"    {_harmless(line)}" for line in rest.split("\n"))


def _side_by_side(truth: Truth, written: list[str] | None) -> Iterator[str]:
    width = max(2 * len(truth.board[0]), len("true board")) + 3
    yield f"    {'true board':<{width}}{'written map (! is wrong)' if written else 'no valid map'}"
    wrong = set()
    if written:
        verdicts = judge(written, truth)
        wrong = {
            cell
            for cell, right in (verdicts["perception"] | verdicts["retention"]).items()
            if not right
        }
        wrong |= {cell for cell, invented in verdicts["hallucination"].items() if invented}
    for r, line in enumerate(truth.board):
        marked = (
            symbol + " !"[(r, c) in wrong] for c, symbol in enumerate(written[r] if written else "")
        )
        yield _harmless(f"    {' '.join(line):<{width}}{''.join(marked)}".rstrip())


def _harmless(text: str) -> str:
    """Spell out what a terminal would obey or could not print."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)
