"""Sokoban levels from a challenger."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from envs.challenge import Challenge, Rejected
from envs.sokoban.board import Board, spaced
from envs.sokoban.generator import generate, reachable, split_of
from envs.sokoban.levels import read_levels
from envs.sokoban.solver import SearchLimitError, solve

_MAX_STATES = 50_000


class SokobanChallenge(Challenge):
    """Boards have the environment's size and boxes. Their difficulty is the proposer's choice."""

    def __init__(
        self,
        size: int = 5,
        boxes: int = 1,
        solution_steps: tuple[int, int] = (4, 8),
        levels: str | None = None,
        prompt: str = "full",
        **_: Any,
    ) -> None:
        template = "sokoban_challenge_brief" if prompt == "brief" else "sokoban_challenge"
        super().__init__(template, size=size, boxes=boxes)
        self._size, self._boxes, self._levels = size, boxes, levels
        self._steps = (solution_steps[0], solution_steps[1])

    def prompt(self) -> str:
        return "Level:"

    def parse(self, answer: str) -> Board:
        try:
            board = Board.parse(answer)
        except ValueError as error:
            raise Rejected("malformed") from error
        widths = {len("".join(row.split())) for row in answer.strip().splitlines()}
        if {board.height, *widths} != {self._size} or len(board.boxes) != self._boxes:
            raise Rejected("wrong_size")
        return board

    def validate(self, board: Board) -> Board:
        # Or a held-out board with a walled-off cell added would pass for a new one.
        if reachable(board.player, board.floor) != board.floor:
            raise Rejected("walled_off")
        if board.solved:
            raise Rejected("already_solved")
        if self._is_held_out(board):
            raise Rejected("held_out")
        try:
            if solve(board, _MAX_STATES) is None:
                raise Rejected("unsolvable")
        except SearchLimitError as error:
            raise Rejected("search_limit") from error
        return board

    def problem(self, board: Board) -> dict[str, Any]:
        return {"id": "/".join(board.rows()), "board": "\n".join(board.rows())}

    def teacher(self) -> str:
        """One of the generator's boards."""
        board = generate(int(self.np_random.integers(2**63)), self._size, self._boxes, self._steps)
        return f"<answer>\n{spaced(board.rows())}\n</answer>"

    def legal_actions(self) -> list[str]:
        """Pieces put down at random, which seldom make a level that can be solved."""
        inner = [(r, c) for r in range(1, self._size - 1) for c in range(1, self._size - 1)]
        cells = [inner[index] for index in self.np_random.permutation(len(inner))]
        floor, count = (
            cells[: len(cells) - self.np_random.integers(len(cells) // 4 + 1)],
            self._boxes,
        )
        targets, boxes = frozenset(floor[:count]), frozenset(floor[count : 2 * count])
        board = Board(self._size, self._size, frozenset(floor), targets, boxes, floor[-1])
        return [] if self._is_held_out(board) else [f"\n{spaced(board.rows())}\n"]

    def _is_held_out(self, board: Board) -> bool:
        if self._levels:
            return board.layout_id in _layouts(str(self._levels))
        return split_of(board) == "eval"


@lru_cache(maxsize=4)
def _layouts(levels: str) -> frozenset[str]:
    return frozenset(board.layout_id for board in read_levels(Path(levels).expanduser()))
