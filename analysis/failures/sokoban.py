"""Sokoban's own causes, from the true boards in an episode's rows.

They are worked out here and not by the environment, because the search would slow training.
"""

import bisect
import itertools
from collections.abc import Sequence
from functools import lru_cache

from analysis.maps import Reading
from analysis.reader import Row
from envs.sokoban.board import MOVES, Board
from envs.sokoban.solver import SearchLimitError, solve

_MAX_STATES = 20_000


def positions(rows: Sequence[Row]) -> list[Board] | None:
    """The board before each turn and after the last. None unless the rules are Sokoban's."""
    try:
        recorded = [_parsed("\n".join(row["info"]["board"])) for row in rows]
    except (KeyError, TypeError, ValueError):  # It is another game.
        return None
    reached = [_after(board, row.get("action")) for board, row in zip(recorded, rows, strict=True)]
    if any(after[-1] != board for after, board in zip(reached, recorded[1:], strict=False)):
        return None
    if len(reached[-1]) > 2 and rows[-1].get("end_reason") == "truncated":
        return recorded  # The limit on moves fell somewhere within the last turn's.
    return [*recorded, reached[-1][-1]]


def deadlock(rows: Sequence[Row]) -> tuple[str, int] | None:
    """Finds the turn that made the board unsolvable, and names the cause by that turn's map."""
    boards = positions(rows)
    if not boards or not _is_dead(boards[-1]):
        return None
    turn = bisect.bisect_left(boards, True, key=_is_dead) - 1  # A deadlock is never undone.
    if turn < 0:
        return "no solution from the start", 0
    reading = Reading.of(rows[turn])
    if reading.written is None:
        return "deadlock, no map", turn
    return f"deadlock, {'wrong' if reading.wrong_cells else 'right'} map", turn


def _after(board: Board, action: object) -> list[Board]:
    """The board, and each that the action's moves lead to."""
    moves = [move.strip().capitalize() for move in str(action).split("||")]
    valid = moves if all(move in MOVES for move in moves) else []
    return list(itertools.accumulate(valid, _moved, initial=board))


def _moved(board: Board, move: str) -> Board:
    return board if board.solved else board.move(move)


_parsed = lru_cache(maxsize=4096)(Board.parse)


@lru_cache(maxsize=4096)
def _is_dead(board: Board) -> bool:
    """Whether the search proves the board unsolvable. False if the search hits its limit."""
    try:
        return solve(board, _MAX_STATES) is None
    except SearchLimitError:
        return False
