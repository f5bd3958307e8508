"""The two reward schemes. Each scores one move, in named parts."""

from collections.abc import Callable

from envs.sokoban.board import Board


def _pomdp(before: Board, after: Board) -> dict[str, float]:
    return {
        "solved": float(after.solved),
        "distance": 0.3 * (before.distance - after.distance),
        "blocked": -0.01 if after.player == before.player else 0.0,
    }


def _classic(before: Board, after: Board) -> dict[str, float]:
    return {
        "solved": 10.0 * after.solved,
        "boxes": float(after.placed - before.placed),
        "move": -0.1,
    }


SCHEMES: dict[str, Callable[[Board, Board], dict[str, float]]] = {
    "pomdp": _pomdp,
    "classic": _classic,
}
