"""Read the MAP in a reply, and compare it with the true board."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from analysis.reader import InputError, Row, read_rows
from envs.sokoban.board import BOXES, PLAYERS, TARGETS, UNSEEN, Cell, window
from envs.sokoban.maps import inner_cells, map_rows, parse_map

Verdicts = dict[str, dict[Any, bool]]  # For each metric, what it counts and whether that is a hit.

_SMALLEST_BOARD = 4  # So that a copy of the 3x3 view does not count as a map.


def thinking(reply: str) -> str:
    """The think block, also if the reply was cut off inside it or the template opened it."""
    if "<think>" not in reply and "</think>" not in reply:
        return ""
    return reply.split("<think>", 1)[-1].partition("</think>")[0]


@dataclass(frozen=True)
class Truth:
    """The board before the action, and how much of it the agent had been shown."""

    board: list[str]
    player: Cell
    seen: frozenset[Cell]
    in_view: frozenset[Cell]

    @classmethod
    def from_info(cls, info: dict[str, Any]) -> "Truth | None":
        """Reads the truth from a row's `info`. None if the task records no board."""
        if not {"board", "seen", "position", "view_radius"} <= info.keys():
            return None
        row, column = info["position"]
        board, seen = tuple(info["board"]), tuple(info["seen"])
        truth = _truth(board, seen, (row, column), info["view_radius"])
        if "in_view" not in info:
            return truth
        # The environment lists the visible cells, as its view is not a square around the player.
        in_view = frozenset((r, c) for r, c in truth.seen if info["in_view"][r][c] == "1")
        return replace(truth, in_view=in_view)


@lru_cache(maxsize=4096)  # The episodes of a group meet the same states.
def _truth(
    board: tuple[str, ...], marks: tuple[str, ...], player: Cell, radius: int | None
) -> Truth:
    cells = list(itertools.product(range(len(board)), range(len(board[0]))))
    if any(type(line) is not str or len(line) != len(board[0]) for line in board):
        raise ValueError("its rows are not texts of one length")
    if player not in cells or set(map(type, player)) != {int}:
        raise ValueError("the position is off the board")
    seen = frozenset((r, c) for r, c in cells if marks[r][c] == "1")
    reach = max(len(board), len(board[0]))
    in_view = seen.intersection(window(player, reach if radius is None else min(radius, reach)))
    return Truth(list(board), player, seen, in_view)


@dataclass(frozen=True)
class Reading:
    """A row, with its true board and its written map where it has them."""

    row: Row
    truth: Truth | None
    written: list[str] | None
    wants_map: bool

    @classmethod
    def of(cls, row: Row) -> "Reading":
        if truth := Truth.from_info(row.get("info") or {}):
            shape = len(truth.board), len(truth.board[0])
            symbols = row["info"].get("map_symbols", "")
            return cls(row, truth, parse_map(row["output"], *shape, symbols), True)
        if not row.get("foreign"):
            return cls(row, None, None, False)
        size = row["size"] or max(_SMALLEST_BOARD, len(map_rows(row["output"])))
        return cls(row, None, parse_map(row["output"], size, size), row["on_board"])

    @cached_property
    def verdicts(self) -> Verdicts:
        written, truth = self.written, self.truth
        if written is None:
            return {"exact": {"map": False}} if truth else {}
        player = truth.player if truth else self.row["position"]
        return (_against_position(written, player) if player else {}) | (
            _against_board(written, truth) if truth else {}
        )

    @property
    def wrong_cells(self) -> set[Cell]:
        """The cells in which the written map contradicts the board."""
        of = self.verdicts.get
        seen = of("perception", {}) | of("retention", {})
        return {cell for cell, right in seen.items() if not right} | (
            self._guesses - self.right_guesses
        )

    @property
    def right_guesses(self) -> set[Cell]:
        """Cells that were never seen, and that the map gives rightly all the same."""
        if not (self.truth and self.written):
            return set()
        return {(r, c) for r, c in self._guesses if self.written[r][c] == self.truth.board[r][c]}

    @property
    def _guesses(self) -> set[Cell]:
        return {cell for cell, made in self.verdicts.get("hallucination", {}).items() if made}


def readings(path: Path, wanted: Callable[[str | int], bool] = lambda _: True) -> Iterator[Reading]:
    """Yields a `Reading` for each row of the episodes whose ids are `wanted`."""
    for place, row in read_rows(path):
        if not wanted(row["episode_id"]):
            continue
        with naming_broken_boards(place):
            reading = Reading.of(row)
        yield reading


@contextmanager
def naming_broken_boards(place: str) -> Iterator[None]:
    """Turns an error from reading a malformed board into an `InputError` that names `place`."""
    try:
        yield
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(
            f"{place} has a broken board in 'info' ({error}): mend or remove it"
        ) from error


def _against_position(written: list[str], player: Cell) -> Verdicts:
    row, column = player
    on_map = row < len(written) and column < len(written[0])
    return {
        "position": {"map": on_map and written[row][column] in PLAYERS},
        "row0": {"map": set(written[0]) == {UNSEEN}} if row >= 2 else {},
    }


def _against_board(written: list[str], truth: Truth) -> Verdicts:
    board, inner = truth.board, inner_cells(truth.board)
    right = {(r, c): written[r][c] == board[r][c] for r, c in truth.seen}
    invented = {(r, c): written[r][c] != UNSEEN for r, c in inner if (r, c) not in truth.seen}
    players = sum(map("".join(written).count, PLAYERS))
    remembered = truth.seen - truth.in_view
    return {
        "perception": {cell: right[cell] for cell in truth.in_view},
        "retention": {cell: right[cell] for cell in remembered},
        "inner_retention": {cell: right[cell] for cell in inner if cell in remembered},
        "hallucination": dict(invented),
        "recall": {
            (r, c, kind): written[r][c] in kind
            for r, c in truth.seen
            for kind in (BOXES, TARGETS)
            if board[r][c] in kind
        },
        "exact": {"map": all(right.values()) and not any(invented.values()) and players == 1},
    }
