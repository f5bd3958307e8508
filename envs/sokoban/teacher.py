"""A player that knows only what it has seen. It writes the replies of the warm start."""

import itertools
from collections import deque
from functools import lru_cache

from envs.sokoban.board import (
    FLOOR,
    MOVES,
    UNSEEN,
    WALL,
    Board,
    Cell,
    shift,
    spaced,
    window,
)
from envs.sokoban.solver import SearchLimitError, solve

_MAX_STATES = 10_000


class Teacher:
    """Walks towards unseen cells until the cells seen hold a solution, then follows it.

    It is told what the prompt tells the agent: the size, the outer wall and the number of boxes.
    When the position is hidden (`located` is false), cells are given relative to the start,
    and it works out where they lie from the walls that it meets.
    """

    def __init__(self, shape: Cell, boxes: int, radius: int, located: bool) -> None:
        self._shape, self._boxes, self._radius, self._located = shape, boxes, radius, located
        self._known: dict[Cell, str] = {}

    def observe(self, view: dict[Cell, str], player: Cell) -> None:
        if self._known:  # Two moves in a turn can leave the old position out of view.
            left = self._known[self._player]
            self._known[self._player] = left.translate(str.maketrans("PS", "_O"))
        self._known.update(view)
        self._player: Cell = player

    def reply(self, max_moves: int = 1) -> str:
        plan, moves = self._plan()
        offset = self._offset()
        row, column = shift(self._player, offset)
        position = "" if self._located else f"POS: ({row},{column})\n"
        return (
            f"<think>{position}MAP:\n{spaced(self._map(offset))}\nPLAN: {plan}</think>"
            f"<answer>{' || '.join(moves[:max_moves])}</answer>"
        )

    def _plan(self) -> tuple[str, list[str]]:
        board = Board.from_cells(self._known, *self._shape)
        if len(board.boxes) == len(board.targets) == self._boxes and (moves := _solve(board)):
            return f"Push the box {_first_push(board, moves).lower()}.", moves
        rows, columns = self._inner_ranges()
        unseen = set(itertools.product(rows, columns)) - self._known.keys()
        if moves := self._walk_to_see(board, unseen):
            return "Explore.", moves
        hopeful = Board.from_cells(dict.fromkeys(unseen, FLOOR) | self._known, *self._shape)
        free = [name for name in MOVES if hopeful.move(name) is not hopeful]
        # Only a push can reveal more now. Vary the move by position, so as not to pace in place.
        options = free or list(MOVES)
        return "Try a way out.", [options[sum(board.player) % len(options)]]

    def _walk_to_see(self, board: Board, unseen: set[Cell]) -> list[str]:
        """The shortest walk that brings an unseen cell into view and pushes nothing."""
        routes: dict[Cell, list[str]] = {board.player: []}
        queue = deque(routes)
        while unseen and queue:
            cell = queue.popleft()
            if not unseen.isdisjoint(window(cell, self._radius)):
                return routes[cell]
            for name, delta in MOVES.items():
                step = shift(cell, delta)
                if step in board.floor and step not in board.boxes and step not in routes:
                    routes[step] = [*routes[cell], name]
                    queue.append(step)
        return []

    def _inner_ranges(self) -> list[range]:
        """The rows and the columns that may lie inside the outer wall."""
        if self._located:
            return [range(1, size - 1) for size in self._shape]
        spans = zip(self._open_cells_by_axis(), self._shape, strict=True)
        return [range(max(seen) - size + 3, min(seen) + size - 2) for seen, size in spans]

    def _offset(self) -> Cell:
        """The shift from its own coordinates to the board's that implies the fewest inner walls."""
        if self._located:
            return 0, 0
        spans = zip(self._open_cells_by_axis(), self._shape, strict=True)
        rows, columns = (range(1 - min(seen), size - 1 - max(seen)) for seen, size in spans)
        walls = [cell for cell, symbol in self._known.items() if symbol == WALL]
        return min(
            itertools.product(rows, columns),
            key=lambda offset: sum(self._is_inner(shift(cell, offset)) for cell in walls),
        )

    def _open_cells_by_axis(self) -> list[tuple[int, ...]]:
        return list(zip(*(c for c, symbol in self._known.items() if symbol != WALL), strict=True))

    def _is_inner(self, cell: Cell) -> bool:
        return 0 < cell[0] < self._shape[0] - 1 and 0 < cell[1] < self._shape[1] - 1

    def _map(self, offset: Cell) -> list[str]:
        def symbol(cell: Cell) -> str:
            unknown = UNSEEN if self._is_inner(cell) else WALL
            return self._known.get(shift(cell, offset, -1), unknown)

        height, width = self._shape
        return ["".join(symbol((r, c)) for c in range(width)) for r in range(height)]


@lru_cache(maxsize=16_384)
def _solve(board: Board) -> list[str] | None:
    try:
        return solve(board, _MAX_STATES)
    except SearchLimitError:
        return None  # The search gave up, so the teacher goes on exploring.


def _first_push(board: Board, moves: list[str]) -> str:
    positions = itertools.accumulate(moves, Board.move, initial=board)
    next(positions)
    return next(m for m, after in zip(moves, positions, strict=True) if after.boxes != board.boxes)
