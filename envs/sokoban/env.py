"""Sokoban as a gymnasium environment with text in and text out."""

import copy
import math
import string
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.spaces import Text

from envs import prompts
from envs.base import check_count, wanted_split
from envs.sokoban.board import BOX_ON_TARGET, MOVES, Board, Cell, shift, spaced, window
from envs.sokoban.generator import generate
from envs.sokoban.levels import read_levels
from envs.sokoban.maps import agreement, spoil
from envs.sokoban.rewards import SCHEMES
from envs.sokoban.solver import SearchLimitError, solve
from envs.sokoban.teacher import Teacher

_CHARSET = string.printable + BOX_ON_TARGET
_SPACES = Text(2**16, charset=_CHARSET), Text(64, charset=_CHARSET)  # Slow to build, quick to copy.
_MEMORIES = ("intact", "blank", "corrupt")


class SokobanEnv(gymnasium.Env[str, str]):
    """Push every box onto a target. `config/env/sokoban.yaml` explains the arguments.

    `reset` takes two options: `split` (`train` or `eval`) for a generated board, or `problem`,
    which is a board as text or an item of `problems()`.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        size: int = 5,
        boxes: int = 1,
        view_radius: int | None = 1,
        solution_steps: tuple[int, int] = (4, 8),
        levels: str | None = None,
        show_position: bool = True,
        rewards: str = "pomdp",
        actions_per_turn: int = 1,
        max_actions: int | None = None,
        prompt: str = "full",
        map_reward: float = 0.0,
        remembered_map: str = "intact",
        render_mode: str | None = None,
        held_out: str | None = None,
    ) -> None:
        check_count("size", size, 5)
        check_count("boxes", boxes, 1)
        check_count("actions_per_turn", actions_per_turn, 1)
        for name, value in (("view_radius", view_radius), ("max_actions", max_actions)):
            if value is not None:
                check_count(name, value, 1)
        if rewards not in SCHEMES:
            raise ValueError(f"rewards must be one of {', '.join(SCHEMES)}, not {rewards!r}")
        if not isinstance(show_position, bool):
            raise ValueError(f"show_position must be true or false, not {show_position!r}")
        if type(map_reward) not in (int, float) or not 0 <= map_reward < math.inf:
            raise ValueError(f"map_reward must be a number of at least 0, not {map_reward!r}")
        if remembered_map not in _MEMORIES:
            raise ValueError(
                f"remembered_map must be one of {', '.join(_MEMORIES)}, not {remembered_map!r}"
            )
        if held_out not in (None, "validation", "test"):
            raise ValueError(f"held_out must be validation, test or null, not {held_out!r}")
        if held_out and levels:
            raise ValueError("held_out splits generated boards: set it or levels to null")
        self._map_reward, self._remembered_map = map_reward, remembered_map
        self._held_out = held_out
        self._recipe = (size, boxes, _checked_range(solution_steps))
        self._view_radius, self._show_position = view_radius, show_position
        self._actions_per_turn, self._max_actions = actions_per_turn, max_actions
        self._levels, self._prompt, self._score = levels, prompt, SCHEMES[rewards]
        self.render_mode = render_mode
        self.observation_space, self.action_space = map(copy.copy, _SPACES)

    def problems(self) -> list[dict[str, str]] | None:
        """The levels of the level file, in order; None when boards are generated."""
        if self._levels is None:
            return None
        boards = read_levels(Path(str(self._levels)).expanduser())
        return [{"id": board.layout_id, "board": "\n".join(board.rows())} for board in boards]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self.board = self._start = board = self._choose_board(options or {})
        self._actions = 0
        self._seen: set[Cell] = set()
        located = self._show_position or self._view_radius is None
        self._origin = (0, 0) if located else board.player
        shape = (board.height, board.width)
        self._teacher = Teacher(shape, len(board.boxes), self._view_radius or max(shape), located)
        return self._observe()

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        moves = [part.strip().capitalize() for part in action.split("||")]
        valid = len(moves) <= self._actions_per_turn and all(move in MOVES for move in moves)
        parts: dict[str, float] = defaultdict(float)
        for move in moves if valid else []:
            if self.board.solved or self._out_of_actions:
                break
            before, self.board = self.board, self.board.move(move)
            self._actions += 1
            for name, value in self._score(before, self.board).items():
                parts[name] += value
        observation, info = self._observe()
        info |= {"reward_breakdown": dict(parts), "invalid_action": not valid}
        solved = self.board.solved
        return (
            observation,
            sum(parts.values(), 0.0),
            solved,
            self._out_of_actions and not solved,
            info,
        )

    def render(self) -> Any:
        return spaced(self.board.rows())

    @property
    def system_prompt(self) -> str:
        """The instructions. With a level file they give the size of the current level."""
        size, boxes, _ = self._recipe
        board = getattr(self, "board", None)
        return prompts.render(
            Path(__file__).parent / "prompts",
            self._prompt,
            height=board.height if board else size,
            width=board.width if board else size,
            boxes=len(board.boxes) if board else boxes,
            view_size=self._view_radius and 2 * self._view_radius + 1,
            show_position=self._show_position or self._view_radius is None,
            actions_per_turn=self._actions_per_turn,
            example=_example(
                self._recipe,
                self._view_radius,
                self._show_position,
                self._actions_per_turn,
                self._held_out,
            ),
        )

    def legal_actions(self) -> list[str]:
        return list(MOVES)

    def teacher(self) -> str:
        """The whole reply of a player that has seen only this episode's observations."""
        return self._teacher.reply(self._actions_per_turn)

    def score_reply(self, reply: str) -> dict[str, float]:
        """The reward for the reply's map. It is at most 0, or delaying the end would pay."""
        if not self._map_reward:
            return {}
        return {"map": self._map_reward * (agreement(reply, self.board.rows(), self._seen) - 1)}

    def remember(self, reply: str) -> str:
        """What later prompts hold in place of this turn's reply."""
        if self._remembered_map == "intact":
            return reply
        shape, blank = (self.board.height, self.board.width), self._remembered_map == "blank"
        return spoil(reply, shape, self._in_view, blank, self.np_random)

    def optimal_action(self) -> str | None:
        """The start of a shortest solution of the true board; None if the search finds none."""
        try:
            moves = solve(self.board)
        except SearchLimitError:
            return None
        return " || ".join(moves[: self._actions_per_turn]) if moves else None

    @property
    def _out_of_actions(self) -> bool:
        return self._max_actions is not None and self._actions >= self._max_actions

    def _choose_board(self, options: dict[str, Any]) -> Board:
        problem, split = options.get("problem"), wanted_split(options)
        if problem is None and (problems := self.problems()):
            problem = problems[self.np_random.integers(len(problems))]
        if self._held_out:
            split = self._held_out if split == "eval" else "study"
        if problem is None:
            return generate(int(self.np_random.integers(2**63)), *self._recipe, split)
        return Board.parse(problem if isinstance(problem, str) else problem["board"])

    def _observe(self) -> tuple[str, dict[str, Any]]:
        board, radius = self.board, self._view_radius
        rows, (self._in_view, symbols, grid) = board.rows(), _view(board, radius, self._origin)
        self._seen.update(self._in_view)
        self._teacher.observe(symbols, shift(board.player, self._origin, -1))
        position = f"Position: {board.player} | " if self._show_position else ""
        status = f"Step: {self._actions} | Boxes on target: {board.placed}/{len(board.boxes)}"
        return f"{grid}\n{position}{status}", {
            "problem_id": self._start.layout_id,
            "state_key": "/".join(rows),
            "success": board.solved,
            "board": rows,
            "seen": list(_marks(frozenset(self._seen), board.height, board.width)),
            "position": list(board.player),
            "view_radius": radius,
        }


@lru_cache(maxsize=1024)  # The episodes of a group meet the same positions.
def _view(
    board: Board, radius: int | None, origin: Cell
) -> tuple[tuple[Cell, ...], dict[Cell, str], str]:
    """The cells in view, their symbols by their places from `origin`, and those as text."""
    if radius is None:
        cells = [(r, c) for r in range(board.height) for c in range(board.width)]
    else:
        cells = window(board.player, radius)
    symbols = {shift(cell, origin, -1): board.symbol(cell) for cell in cells}
    view, width = "".join(symbols.values()), board.width if radius is None else 2 * radius + 1
    rows = [view[start : start + width] for start in range(0, len(view), width)]
    return tuple(cells), symbols, spaced(rows)


@lru_cache(maxsize=1024)
def _marks(seen: frozenset[Cell], height: int, width: int) -> tuple[str, ...]:
    return tuple("".join("01"[(r, c) in seen] for c in range(width)) for r in range(height))


@lru_cache(maxsize=64)
def _example(
    recipe: tuple[int, int, tuple[int, int]],
    radius: int | None,
    located: bool,
    actions: int,
    held_out: str | None,
) -> tuple[tuple[str, str], ...]:
    """The teacher's first two turns on a training board, as (observation, reply)."""
    size, boxes, steps = recipe
    env = SokobanEnv(
        size,
        boxes,
        radius,
        steps,
        show_position=located,
        actions_per_turn=actions,
        held_out=held_out,
    )
    observation, _ = env.reset(seed=0)
    turns: list[tuple[str, str]] = []
    while len(turns) < 2 and not env.board.solved:
        reply = env.teacher()
        turns.append((observation, reply))
        observation = env.step(reply.partition("<answer>")[2].removesuffix("</answer>"))[0]
    return tuple(turns)


def _checked_range(steps: Any) -> tuple[int, int]:
    pair = isinstance(steps, list | tuple) and [type(n) for n in steps] == [int, int]
    if not pair or not 1 <= steps[0] <= steps[1]:
        raise ValueError(f"solution_steps must be [min, max] with 1 <= min <= max, not {steps!r}")
    return steps[0], steps[1]
