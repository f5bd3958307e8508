"""Episodes turn by turn, with the true board beside the written map."""

from collections.abc import Callable, Iterator
from pathlib import Path

from analysis.maps import Reading, readings
from analysis.text import cell, harmless


def _gather(path: Path, wanted: Callable[[str | int], bool]) -> list[list[Reading]]:
    """The sorted turns of each wanted episode. Other trainers' files may scatter them."""
    episodes: dict[str | int, list[Reading]] = {}
    for reading in readings(path, wanted):
        episodes.setdefault(reading.row["episode_id"], []).append(reading)
    return [sorted(turns, key=lambda turn: turn.row["turn"]) for turns in episodes.values()]


def describe_episodes(path: Path, limit: int) -> Iterator[str]:
    chosen: set[str | int] = set()

    def among_the_first(episode: str | int) -> bool:
        if len(chosen) < limit:
            chosen.add(episode)
        return episode in chosen

    for turns in _gather(path, among_the_first):
        row = turns[0].row
        ending = f", success {row.get('success')}, ended by {row.get('end_reason')}"
        title = f"Episode {row['episode_id']}: score {cell(row.get('score'), '.3f')}"
        yield "\n" + harmless(title + ("" if row.get("foreign") else ending))
        for turn in turns:
            yield from map(harmless, _describe_turn(turn))


def _describe_turn(turn: Reading) -> Iterator[str]:
    row, rest = turn.row, turn.row["output"]
    reward = cell(row.get("reward"), "+.2f")
    yield f"  turn {row['turn']}: action {row.get('action')}, reward {reward}"
    if turn.truth:
        yield from _side_by_side(turn.truth.board, turn)
        if turn.written and "PLAN:" in rest:
            rest = rest[rest.index("PLAN:") :]
    yield from (f"    {line}" for line in rest.split("\n"))


def _side_by_side(board: list[str], turn: Reading) -> Iterator[str]:
    width, written, wrong = (
        max(2 * len(board[0]), len("true board")) + 3,
        turn.written,
        turn.wrong_cells,
    )
    yield f"    {'true board':<{width}}{'written map (! is wrong)' if written else 'no valid map'}"
    for r, line in enumerate(board):
        marked = (
            symbol + " !"[(r, c) in wrong] for c, symbol in enumerate(written[r] if written else "")
        )
        yield f"    {' '.join(line):<{width}}{''.join(marked)}".rstrip()
