"""Read the MAP in a reply, and compare it with the true board."""

import itertools
import re
from dataclasses import dataclass
from typing import Any

from envs.sokoban.board import BOXES, PLAYERS, SYMBOLS, TARGETS, UNSEEN, Cell, window

_MAP_SYMBOLS = frozenset(SYMBOLS + UNSEEN)


def thinking(reply: str) -> str:
    """The think block, also if the reply was cut off inside it or the template opened it."""
    if "<think>" not in reply and "</think>" not in reply:
        return ""
    return reply.split("<think>", 1)[-1].partition("</think>")[0]


def parse_map(reply: str, height: int, width: int) -> list[str] | None:
    """The rows after the reply's last `MAP:`, if they are `height` rows of `width` symbols."""
    _, found, rest = reply.rpartition("MAP:")
    lines = ("".join(line.split()) for line in re.split(r"PLAN:|<", rest)[0].splitlines())
    filled = (line for line in lines if line and not line.startswith("```"))
    rows = list(itertools.takewhile(_MAP_SYMBOLS.issuperset, filled))
    return rows if found and [len(row) for row in rows] == [width] * height else None


@dataclass(frozen=True)
class Truth:
    """The board before the action, and how much of it the agent had been shown."""

    board: list[str]
    player: Cell
    seen: frozenset[Cell]
    in_view: frozenset[Cell]

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> "Truth | None":
        """None for tasks that have no such board."""
        if not {"board", "seen", "position", "view_radius"} <= info.keys():
            return None
        board, (row, column), radius = info["board"], info["position"], info["view_radius"]
        cells = list(itertools.product(range(len(board)), range(len(board[0]))))
        if any(len(line) != len(board[0]) for line in board) or (row, column) not in cells:
            raise ValueError("the board is ragged, or the position is off it")
        seen = frozenset((r, c) for r, c in cells if info["seen"][r][c] == "1")
        in_view = seen if radius is None else seen.intersection(window((row, column), radius))
        return cls(board, (row, column), seen, in_view)


def judge(written: list[str], truth: Truth) -> dict[str, dict[Any, bool]]:
    """For each metric, the things that it counts and whether each is a hit."""
    board = truth.board
    right = {(r, c): written[r][c] == board[r][c] for r, c in truth.seen}
    inner = itertools.product(range(1, len(board) - 1), range(1, len(board[0]) - 1))
    invented = {(r, c): written[r][c] != UNSEEN for r, c in inner if (r, c) not in truth.seen}
    players = sum(symbol in PLAYERS for row in written for symbol in row)
    row, column = truth.player
    return {
        "position": {"map": written[row][column] in PLAYERS},
        "row0": {"map": set(written[0]) == {UNSEEN}} if row >= 2 else {},
        "perception": {cell: right[cell] for cell in truth.in_view},
        "retention": {cell: right[cell] for cell in truth.seen - truth.in_view},
        "hallucination": dict(invented),
        "recall": {
            (r, c, kind): written[r][c] in kind
            for r, c in truth.seen
            for kind in (BOXES, TARGETS)
            if board[r][c] in kind
        },
        "exact": {"map": all(right.values()) and not any(invented.values()) and players == 1},
    }
