"""Shortest solutions, counted in moves, by A* search."""

import heapq
from collections import deque

from envs.sokoban.board import MOVES, Board, Cell, shift

_State = tuple[Cell, frozenset[Cell]]


class SearchLimitError(Exception):
    """The search reached its bound, so the board may or may not have a solution."""


def solve(board: Board, max_states: int = 200_000) -> list[str] | None:
    """A shortest solution, or None if there is none. Visits at most `max_states` positions."""
    pushes = _pushes_to_target(board)
    if not board.boxes <= pushes.keys():
        return None
    exits = {
        cell: [(name, shift(cell, d), shift(cell, d, 2)) for name, d in MOVES.items()]
        for cell in board.floor
    }
    start: _State = (board.player, board.boxes)
    best: dict[_State, tuple[int, _State, str]] = {start: (0, start, "")}
    # The counter breaks ties by insertion order, so the answer is the same in every process.
    queue = [(sum(pushes[box] for box in board.boxes), 0, 0, start)]
    counter = 0
    while queue:
        estimate, _, cost, state = heapq.heappop(queue)
        player, boxes = state
        if cost > best[state][0]:
            continue
        if boxes == board.targets:
            return _moves_to(state, best)
        if len(best) > max_states:
            raise SearchLimitError(f"no solution within {max_states:,} positions; raise max_states")
        for name, step, beyond in exits[player]:
            if step not in board.floor:
                continue
            after, gain = (step, boxes), 0
            if step in boxes:
                if beyond in boxes or beyond not in pushes:
                    continue
                after, gain = (step, boxes - {step} | {beyond}), pushes[step] - pushes[beyond]
            if after not in best or cost + 1 < best[after][0]:
                best[after] = (cost + 1, state, name)
                counter += 1
                heapq.heappush(queue, (estimate + 1 - gain, counter, cost + 1, after))
    return None


def _pushes_to_target(board: Board) -> dict[Cell, int]:
    """The fewest pushes that take a lone box to a target. Cells that are absent are dead ends."""
    pushes = dict.fromkeys(board.targets, 0)
    queue = deque(board.targets)
    while queue:
        cell = queue.popleft()
        for delta in MOVES.values():
            origin, behind = shift(cell, delta), shift(cell, delta, 2)
            if origin not in pushes and origin in board.floor and behind in board.floor:
                pushes[origin] = pushes[cell] + 1
                queue.append(origin)
    return pushes


def _moves_to(state: _State, best: dict[_State, tuple[int, _State, str]]) -> list[str]:
    moves = []
    while best[state][0]:
        _, state, name = best[state]
        moves.append(name)
    return moves[::-1]
