"""Gymnasium's FrozenLake in text, on a new map for each problem."""

from collections import deque
from typing import Any

from gymnasium.envs.toy_text import frozen_lake

from envs.base import StepResult, TextEnv, check_count, check_share, draw_in_split, reply

_MOVES = {"Left": (0, -1), "Down": (1, 0), "Right": (0, 1), "Up": (-1, 0)}  # In gymnasium's order.
_SYMBOLS = str.maketrans("SFH", "__O")


class FrozenLakeEnv(TextEnv):
    """`config/env/frozen_lake.yaml` explains the arguments."""

    def __init__(
        self,
        size: int = 4,
        ice_share: float = 0.8,
        slip_chance: float = 0.0,
        prompt: str = "frozen_lake",
    ) -> None:
        check_count("size", size, 3)
        check_share("ice_share", ice_share, 0.6)  # With less, a large map almost never has a path.
        check_share("slip_chance", slip_chance)
        super().__init__(prompt, size=size, slip_chance=slip_chance)
        self._size, self._ice_share, self._slip_chance = size, ice_share, slip_chance

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._map, self._id = draw_in_split(self._draw_map, "/".join, options)
        self._lake = frozen_lake.FrozenLakeEnv(desc=self._map, success_rate=1 - self._slip_chance)
        state, _ = self._lake.reset(seed=self._new_seed())
        return self._observe(state)

    def step(self, action: str) -> StepResult:
        move, state, reward, ended = action.strip().capitalize(), self._lake.s, 0, False
        if move in _MOVES:
            state, reward, ended, _, _ = self._lake.step(list(_MOVES).index(move))
        observation, info = self._observe(int(state))
        info["invalid_action"] = move not in _MOVES
        if ended and not info["success"]:
            info["failure_cause"] = "fell into a hole"
        return observation, float(reward), bool(ended), False, info

    def reseed(self, seed: int) -> None:
        self._lake.np_random = self.np_random

    def legal_actions(self) -> list[str]:
        return list(_MOVES)

    def optimal_action(self) -> str | None:
        """The first move of a shortest path to the goal, taking no account of slipping."""
        start = divmod(int(self._lake.s), self._size)
        queue, first_moves = deque([start]), {start: ""}
        while queue:
            row, column = cell = queue.popleft()
            if self._map[row][column] == "G":
                return first_moves[cell] or None
            for move, (down, right) in _MOVES.items():
                r, c = row + down, column + right
                inside = 0 <= r < self._size and 0 <= c < self._size
                if inside and self._map[r][c] != "H" and (r, c) not in first_moves:
                    first_moves[r, c] = first_moves[cell] or move
                    queue.append((r, c))
        return None

    def teacher(self) -> str:
        return reply("Take a shortest path around the holes.", self.optimal_action() or "Up")

    def _draw_map(self) -> list[str]:
        return frozen_lake.generate_random_map(self._size, self._ice_share, self._new_seed())

    def _new_seed(self) -> int:
        return int(self.np_random.integers(2**63))

    def _observe(self, state: int) -> tuple[str, dict[str, Any]]:
        cells = [list(row.translate(_SYMBOLS)) for row in self._map]
        row, column = divmod(state, self._size)
        solved, cells[row][column] = cells[row][column] == "G", "P"
        info = {"problem_id": self._id, "state_key": f"{self._id}:{state}", "success": solved}
        return "\n".join(map(" ".join, cells)), info
