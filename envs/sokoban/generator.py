"""Random boards whose true shortest solution has a length in a given range."""

import random
from functools import lru_cache

from envs.base import split_of_digest
from envs.sokoban.board import MOVES, Board, Cell, shift

_MAX_ROOMS = 3_000
_MAX_STATES_PER_ROOM = 50_000
_MAX_STATES = 1_500_000

_State = tuple[Cell, tuple[Cell, ...]]


def split_of(board: Board) -> str:
    """`eval` for a fixed fifth of all layouts, `train` for the rest."""
    return split_of_digest(int(board.layout_id, 16))


def part_of(board: Board) -> str:
    """The three-way split: `validation` (the `eval` fifth), `test` (another fifth) or `study`."""
    return {0: "validation", 1: "test"}.get(int(board.layout_id, 16) % 5, "study")


@lru_cache(maxsize=1024)  # The episodes of a group all ask for the same board.
def generate(
    seed: int, size: int, boxes: int, solution_steps: tuple[int, int], split: str = "train"
) -> Board:
    """The board of this seed. Up to a quarter of the inner cells are walls.

    `split` is `train` or `eval`, or one of the three parts that `part_of` names.
    """
    rng = random.Random(seed)
    inner = [(r, c) for r in range(1, size - 1) for c in range(1, size - 1)]
    searched = 0
    for _ in range(_MAX_ROOMS):
        cells = rng.sample(inner, len(inner) - rng.randint(0, len(inner) // 4))
        floor, targets = frozenset(cells), frozenset(cells[:boxes])
        if len(cells) <= 2 * boxes or reachable(cells[0], floor) != floor:
            continue
        starts, states = _starts(floor, targets, solution_steps)
        if starts:
            player, placed = rng.choice(starts)
            board = Board(size, size, floor, targets, frozenset(placed), player)
            if split in (split_of(board), part_of(board)):
                return board
        elif (searched := searched + states) > _MAX_STATES:
            break
    low, high = solution_steps
    raise ValueError(
        f"found no {size}x{size} {split} board with {boxes} box(es) whose shortest solution takes "
        f"{low} to {high} moves, searching {_MAX_STATES_PER_ROOM:,} positions a room: "
        "widen solution_steps, or change size or boxes"
    )


def reachable(start: Cell, floor: frozenset[Cell]) -> set[Cell]:
    found, stack = {start}, [start]
    while stack:
        cell = stack.pop()
        fresh = ({shift(cell, delta) for delta in MOVES.values()} & floor) - found
        found |= fresh
        stack.extend(fresh)
    return found


@lru_cache(maxsize=512)  # Small sizes have only a few hundred rooms.
def _starts(
    floor: frozenset[Cell], targets: frozenset[Cell], steps: tuple[int, int]
) -> tuple[list[_State], int]:
    """Positions within `steps` of solved with no box placed yet, and how many were searched.

    The search runs backwards from every solved position at once, breadth first, so the depth
    at which a position first appears is exactly the length of its shortest solution.
    """
    layer: list[_State] = [(cell, tuple(sorted(targets))) for cell in sorted(floor - targets)]
    seen = set(layer)
    starts: list[_State] = []
    for depth in range(1, steps[1] + 1):
        earlier = dict.fromkeys(before for state in layer for before in _undo(state, floor))
        layer = [state for state in earlier if state not in seen]
        seen.update(layer)
        if depth >= steps[0]:
            starts += [state for state in layer if targets.isdisjoint(state[1])]
        if not layer or len(seen) > _MAX_STATES_PER_ROOM:
            break
    return starts, len(seen)


def _undo(state: _State, floor: frozenset[Cell]) -> list[_State]:
    """Every position that one move turns into `state`."""
    player, boxes = state
    earlier: list[_State] = []
    for delta in MOVES.values():
        origin, ahead = shift(player, delta, -1), shift(player, delta)
        if origin in floor and origin not in boxes:
            earlier.append((origin, boxes))
            if ahead in boxes:
                earlier.append((origin, tuple(sorted(player if b == ahead else b for b in boxes))))
    return earlier
