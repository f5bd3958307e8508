"""The rules of Sokoban and its symbols."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache

Cell = tuple[int, int]

WALL, FLOOR, TARGET, BOX, BOX_ON_TARGET, PLAYER, PLAYER_ON_TARGET, UNSEEN = "#_OX√PS?"
BOXES = BOX + BOX_ON_TARGET
PLAYERS = PLAYER + PLAYER_ON_TARGET
TARGETS = TARGET + BOX_ON_TARGET + PLAYER_ON_TARGET
SYMBOLS = WALL + FLOOR + TARGET + BOXES + PLAYERS

MOVES: dict[str, Cell] = {"Up": (-1, 0), "Down": (1, 0), "Left": (0, -1), "Right": (0, 1)}


def shift(cell: Cell, delta: Cell, times: int = 1) -> Cell:
    return cell[0] + times * delta[0], cell[1] + times * delta[1]


def window(centre: Cell, radius: int) -> list[Cell]:
    """The square of cells around `centre`, row by row."""
    span = range(-radius, radius + 1)
    return [(centre[0] + r, centre[1] + c) for r in span for c in span]


@dataclass(frozen=True)
class Board:
    """One position. Every cell outside `floor` is a wall, also beyond the edge."""

    height: int
    width: int
    floor: frozenset[Cell]
    targets: frozenset[Cell]
    boxes: frozenset[Cell]
    player: Cell

    @classmethod
    def from_cells(cls, cells: dict[Cell, str], height: int, width: int) -> "Board":
        def holding(symbols: str) -> frozenset[Cell]:
            return frozenset(cell for cell, symbol in cells.items() if symbol in symbols)

        players = holding(PLAYERS)
        if len(players) != 1:
            raise ValueError(f"a board needs exactly one player, and this has {len(players)}")
        floor = holding(SYMBOLS.replace(WALL, ""))
        return cls(height, width, floor, holding(TARGETS), holding(BOXES), min(players))

    @classmethod
    def parse(cls, text: str) -> "Board":
        """Read rows of our symbols, with or without spaces between them."""
        rows = ["".join(line.split()) for line in text.strip().splitlines()]
        if unknown := set("".join(rows)) - set(SYMBOLS):
            raise ValueError(f"{min(unknown)!r} is not one of the board symbols {SYMBOLS}")
        cells = {(r, c): symbol for r, row in enumerate(rows) for c, symbol in enumerate(row)}
        board = cls.from_cells(cells, len(rows), max(map(len, rows), default=0))
        if not board.boxes or len(board.boxes) != len(board.targets):
            raise ValueError(
                "a board needs at least one box and as many targets as boxes, and this has "
                f"{len(board.boxes)} boxes and {len(board.targets)} targets"
            )
        if any(r in (0, board.height - 1) or c in (0, board.width - 1) for r, c in board.floor):
            raise ValueError("the board is open at its edge: close it with walls")
        return board

    @property
    def solved(self) -> bool:
        return self.boxes == self.targets

    @property
    def placed(self) -> int:
        return len(self.boxes & self.targets)

    @property
    def distance(self) -> int:
        """Manhattan distance from each box to its nearest target, summed."""
        return sum(min(abs(r - y) + abs(c - x) for y, x in self.targets) for r, c in self.boxes)

    @cached_property
    def layout_id(self) -> str:
        """A hash of walls, boxes and targets, but not the player. It is equal in every process."""
        layout = (self.height, self.width, *map(sorted, (self.floor, self.targets, self.boxes)))
        return hashlib.sha256(repr(layout).encode()).hexdigest()[:12]

    def move(self, name: str) -> "Board":
        """The position after one move; this same board if the move is blocked."""
        step, boxes = shift(self.player, MOVES[name]), self.boxes
        if step not in self.floor:
            return self
        if step in boxes:
            beyond = shift(step, MOVES[name])
            if beyond not in self.floor or beyond in boxes:
                return self
            boxes = boxes - {step} | {beyond}
        return Board(self.height, self.width, self.floor, self.targets, boxes, step)

    def symbol(self, cell: Cell) -> str:
        if cell not in self.floor:
            return WALL
        on_target = cell in self.targets
        if cell == self.player:
            return PLAYER_ON_TARGET if on_target else PLAYER
        if cell in self.boxes:
            return BOX_ON_TARGET if on_target else BOX
        return TARGET if on_target else FLOOR

    def rows(self) -> list[str]:
        return list(_rows(self))


@lru_cache(maxsize=1024)  # The episodes of a group meet the same positions.
def _rows(board: Board) -> tuple[str, ...]:
    columns = range(board.width)
    return tuple("".join(board.symbol((r, c)) for c in columns) for r in range(board.height))


def spaced(rows: list[str]) -> str:
    """Rows as the agent reads and writes them, with a space between symbols."""
    return "\n".join(" ".join(row) for row in rows)
