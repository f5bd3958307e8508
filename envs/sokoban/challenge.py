"""Sokoban levels from a challenger."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from envs.challenge import Challenge, Rejected
from envs.sokoban.board import FLOOR, WALL, Board, spaced
from envs.sokoban.generator import generate, part_of, reachable, split_of
from envs.sokoban.levels import read_levels
from envs.sokoban.solver import SearchLimitError, solve

_MAX_STATES = 50_000
_DRAWS = 8


class SokobanChallenge(Challenge):
    """Asks for a board with the environment's size, box count and minimum solution length."""

    def __init__(
        self,
        size: int = 5,
        boxes: int = 1,
        solution_steps: tuple[int, int] = (4, 8),
        levels: str | None = None,
        prompt: str = "full",
        held_out: str | None = None,
        **_: Any,
    ) -> None:
        template = "sokoban_challenge_brief" if prompt == "brief" else "sokoban_challenge"
        super().__init__(template, size=size, boxes=boxes, moves=solution_steps[0])
        self._size, self._boxes, self._levels = size, boxes, levels
        self._steps = (solution_steps[0], solution_steps[1])
        self._split = "study" if held_out else "train"

    def prompt(self) -> str:
        """Shows a random empty room to fill. With a fixed prompt, the proposer repeats itself."""
        inner = (self._size - 2) ** 2
        for _ in range(_DRAWS):  # Rooms with few walls are few, and would soon be used up.
            seed = int(self.np_random.integers(2**63))
            self._example = generate(seed, self._size, self._boxes, self._steps, self._split)
            if inner - len(self._example.floor) >= inner // 8:
                break
        rows = ["".join(s if s == WALL else FLOOR for s in row) for row in self._example.rows()]
        return f"Room:\n{spaced(rows)}"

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
        if self._is_held_out(board):
            raise Rejected("held_out")
        try:
            moves = solve(board, _MAX_STATES)
        except SearchLimitError as error:
            raise Rejected("search_limit") from error
        if moves is None:
            raise Rejected("unsolvable")
        # Short levels pay best while the solver is weak, and a proposer would get stuck on them.
        if len(moves) < self._steps[0]:
            raise Rejected("too_short")
        return board

    def problem(self, board: Board) -> dict[str, Any]:
        return {"id": "/".join(board.rows()), "board": "\n".join(board.rows())}

    def teacher(self) -> str:
        """A reply with the generated board whose room the prompt showed."""
        return f"<answer>\n{spaced(self._example.rows())}\n</answer>"

    def legal_actions(self) -> list[str]:
        """One board with its pieces placed at random, which is seldom solvable."""
        cells, count = sorted(self._example.floor), self._boxes
        cells = [cells[index] for index in self.np_random.permutation(len(cells))]
        targets, boxes = frozenset(cells[:count]), frozenset(cells[count : 2 * count])
        board = replace(self._example, targets=targets, boxes=boxes, player=cells[-1])
        return [] if self._is_held_out(board) else [f"\n{spaced(board.rows())}\n"]

    def _is_held_out(self, board: Board) -> bool:
        if self._levels:
            return board.layout_id in _layouts(str(self._levels))
        return self._split not in (split_of(board), part_of(board))


@lru_cache(maxsize=4)
def _layouts(levels: str) -> frozenset[str]:
    return frozenset(board.layout_id for board in read_levels(Path(levels).expanduser()))
