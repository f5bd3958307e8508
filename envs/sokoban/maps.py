"""The MAP in a reply: reading it, scoring it, spoiling it, and correcting it."""

import itertools
import re
from collections.abc import Collection

import numpy as np

from envs.sokoban.board import SYMBOLS, UNSEEN, Cell, spaced

_MAP_SYMBOLS = frozenset(SYMBOLS + UNSEEN)
_END = re.compile(r"PLAN:|<|\Z")
_FENCE_OR_MARK = re.compile(r"```.*|\S")


def map_rows(reply: str, symbols: str = "") -> list[str]:
    """The rows after the reply's last `MAP:`, in any shape. `symbols` adds to Sokoban's."""
    start, end = _span(reply)
    lines = ("".join(line.split()) for line in reply[start:end].splitlines())
    filled = (line for line in lines if line and not line.startswith("```"))
    return list(itertools.takewhile(_MAP_SYMBOLS.union(symbols).issuperset, filled))


def parse_map(reply: str, height: int, width: int, symbols: str = "") -> list[str] | None:
    rows = map_rows(reply, symbols)
    return rows if [len(row) for row in rows] == [width] * height else None


def inner_cells(rows: list[str]) -> list[Cell]:
    """The cells inside the outer wall. The prompt gives that wall away."""
    return list(itertools.product(range(1, len(rows) - 1), range(1, len(rows[0]) - 1)))


def agreement(reply: str, board: list[str], seen: Collection[Cell]) -> float:
    """Scores the reply's map from 0 to 1, or 0 if it has no valid map.

    The score is the share that is both seen and right, of the inner cells that were seen or that
    the map fills in.
    """
    written = parse_map(reply, len(board), len(board[0]))
    if written is None:
        return 0.0
    counted = [(r, c) for r, c in inner_cells(board) if (r, c) in seen or written[r][c] != UNSEEN]
    return sum((r, c) in seen and written[r][c] == board[r][c] for r, c in counted) / len(counted)


def spoil(
    reply: str, shape: Cell, in_view: Collection[Cell], blank: bool, rng: np.random.Generator
) -> str:
    """The reply with its map's out-of-view cells blanked, or with their symbols moved around."""
    written = parse_map(reply, *shape)
    if written is None:
        return reply
    cells = [(r, c) for r, c in inner_cells(written) if (r, c) not in in_view]
    cells = [(r, c) for r, c in cells if written[r][c] != UNSEEN]
    symbols = [UNSEEN if blank else written[r][c] for r, c in cells]
    turn = 1 + int(rng.integers(max(1, len(cells) - 1)))
    grid = list(map(list, written))
    for (r, c), symbol in zip(cells, symbols[turn:] + symbols[:turn], strict=True):
        grid[r][c] = symbol
    if (rows := list(map("".join, grid))) == written:
        return reply
    start, end = _span(reply)
    return f"{reply[:start]}\n{spaced(rows)}\n{reply[end:]}"


def corrected(reply: str, board: list[str], seen: Collection[Cell], symbols: str = "") -> str:
    """The reply with the true symbol in each seen cell of its map. Unchanged if that is invalid."""
    letters = list(reply)
    for (r, c), place in _places(reply, board, symbols).items():
        if (r, c) in seen:
            letters[place] = board[r][c]
    return "".join(letters)


def through_map(reply: str, board: list[str], symbols: str = "") -> str:
    """The reply up to the last symbol of its map, or nothing if it has no valid map."""
    return reply[: max(_places(reply, board, symbols).values(), default=-1) + 1]


def _places(reply: str, board: list[str], symbols: str) -> dict[Cell, int]:
    """Where in the reply each cell of a valid map is written."""
    height, width = len(board), len(board[0])
    if parse_map(reply, height, width, symbols) is None:
        return {}
    marks = (mark for mark in _FENCE_OR_MARK.finditer(reply, *_span(reply)) if len(mark[0]) == 1)
    cells = itertools.product(range(height), range(width))
    return {cell: mark.start() for cell, mark in zip(cells, marks, strict=False)}


def _span(reply: str) -> tuple[int, int]:
    start = reply.rfind("MAP:") + len("MAP:") if "MAP:" in reply else len(reply)
    return start, next(_END.finditer(reply, start)).start()
