"""MiniGrid and BabyAI in text. Replies hold a map as in Sokoban, and `info` the true grid."""

import contextlib
import hashlib
import io
from typing import Any

import gymnasium

from envs.base import StepResult, reply, split_of_digest, wanted_split
from envs.libraries import require

Cell = tuple[int, int]

_ACTIONS = ("Left", "Right", "Forward", "Pickup", "Drop", "Toggle", "Done")  # In MiniGrid's order.
_FACING = ("east", "south", "west", "north")
_SYMBOLS = {
    "wall": "#",
    "floor": "_",
    "goal": "O",
    "box": "X",
    "key": "K",
    "ball": "B",
    "lava": "~",
}
_MOST_DRAWS = 64
_PLAYER, _PLAYER_ON_GOAL, _UNSEEN = "PS?"
_OPEN_DOOR, _CLOSED_DOOR, _LOCKED_DOOR = "/DL"
_OWN_SYMBOLS = "KB~/DL"  # Those that Sokoban lacks.
_RULES = """You are P, in a grid of {height} rows and {width} columns. You see only what is ahead.
# wall, _ floor, O goal, X box, K key, B ball, ~ lava, ? not seen.
D closed door, L locked door, / open door.
Left and Right turn you, and Forward moves you. Pickup, Drop and Toggle act on the cell ahead.
Reply as <think>MAP:, the whole grid as far as you have seen it, PLAN: your plan</think>, and then \
<answer>one of {actions}</answer>."""


class MiniGridEnv(gymnasium.Env[str, str]):
    """`config/env/minigrid.yaml` explains the arguments."""

    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        require("minigrid", "minigrid")  # It registers its environments.
        made: Any = gymnasium.make(name, disable_env_checker=True, **options or {})
        self._env = made.unwrapped
        size = {"height": self._env.height, "width": self._env.width}
        self.system_prompt = _RULES.format(**size, actions=", ".join(_ACTIONS))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        for _ in range(_MOST_DRAWS):  # A level with one fixed start has none to hold out.
            with contextlib.redirect_stdout(io.StringIO()):  # BabyAI prints what it rejects.
                self._env.reset(seed=int(self.np_random.integers(2**63)))
            if split_of_digest(int(self._state_key(), 16)) == wanted_split(options):
                break
        self._seen: set[Cell] = set()
        observation, info = self._observe(solved=False)
        return observation, info | {"problem_id": info["state_key"]}

    def step(self, action: str) -> StepResult:
        name, reward, terminated, truncated = action.strip().capitalize(), 0.0, False, False
        if name in _ACTIONS:
            _, reward, terminated, truncated, _ = self._env.step(_ACTIONS.index(name))
        observation, info = self._observe(solved=terminated and reward > 0)
        info["invalid_action"] = name not in _ACTIONS
        return observation, float(reward), terminated, truncated, info

    def reseed(self, seed: int) -> None:
        self._env.unwrapped.np_random = self.np_random

    def legal_actions(self) -> list[str]:
        return list(_ACTIONS)

    def teacher(self) -> str:
        """A true map and a random move: it teaches the map, and nothing about good play."""
        known = _spaced(_only(self._board(), self._seen))
        return reply(f"MAP:\n{known}\nPLAN: Explore.", str(self.np_random.choice(_ACTIONS)))

    def _observe(self, solved: bool) -> tuple[str, dict[str, Any]]:
        env, board, in_view = self._env, self._board(), self._in_view()
        self._seen |= in_view
        column, row = map(int, env.agent_pos)
        held = f"{env.carrying.color} {env.carrying.type}" if env.carrying else "nothing"
        things = [
            f"{thing.color} {thing.type} at ({r}, {c})"
            for r, c in sorted(in_view)
            if (thing := env.grid.get(c, r)) and thing.type in ("key", "ball", "box", "door")
        ]
        lines = [
            f"Mission: {env.mission}",
            _spaced(_only(board, in_view)),
            *things,
            f"Position: ({row}, {column}) | Facing: {_FACING[env.agent_dir]} | Carrying: {held}",
        ]
        return "\n".join(lines), {
            "board": board,
            "seen": _marks(board, self._seen),
            "in_view": _marks(board, in_view),
            "position": [row, column],
            "view_radius": None,
            "map_symbols": _OWN_SYMBOLS,
            "state_key": self._state_key(),
            "success": solved,
        }

    def _state_key(self) -> str:
        env = self._env
        agent = *map(int, env.agent_pos), int(env.agent_dir), env.carrying and env.carrying.encode()
        state = repr((env.grid.encode().tobytes(), agent, env.mission))
        return hashlib.sha256(state.encode()).hexdigest()[:16]

    def _board(self) -> list[str]:
        env = self._env
        cells = [[_symbol(env.grid.get(x, y)) for x in range(env.width)] for y in range(env.height)]
        x, y = env.agent_pos
        cells[y][x] = _PLAYER_ON_GOAL if cells[y][x] == _SYMBOLS["goal"] else _PLAYER
        return list(map("".join, cells))

    def _in_view(self) -> set[Cell]:
        env = self._env
        _, is_visible = env.gen_obs_grid()
        return {
            (y, x)
            for y in range(env.height)
            for x in range(env.width)
            if (place := env.relative_coords(x, y)) and is_visible[place]
        }


def _symbol(thing: Any) -> str:
    if thing is None:
        return _SYMBOLS["floor"]
    if thing.type != "door":
        return _SYMBOLS[thing.type]
    if thing.is_open:
        return _OPEN_DOOR
    return _LOCKED_DOOR if thing.is_locked else _CLOSED_DOOR


def _only(board: list[str], cells: set[Cell]) -> list[str]:
    return [
        "".join(symbol if (r, c) in cells else _UNSEEN for c, symbol in enumerate(line))
        for r, line in enumerate(board)
    ]


def _spaced(rows: list[str]) -> str:
    return "\n".join(map(" ".join, rows))


def _marks(board: list[str], cells: set[Cell]) -> list[str]:
    return ["".join("0" if one == _UNSEEN else "1" for one in line) for line in _only(board, cells)]
