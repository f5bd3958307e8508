import functools
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envs.sokoban import Board, SearchLimitError, generate, solve
from tests.helpers import ROOT


def shortest_by_brute_force(board):
    layer, seen, depth = {board}, {board}, 0
    while layer:
        if any(position.solved for position in layer):
            return depth
        layer = {b.move(m) for b in layer for m in ("Up", "Down", "Left", "Right")} - seen
        seen |= layer
        depth += 1
    return None


@st.composite
def any_boards(draw):
    inner = draw(st.permutations([(r, c) for r in range(1, 5) for c in range(1, 5)]))
    boxes, walls = draw(st.integers(1, 2)), draw(st.integers(0, 3))
    floor = inner[walls:]
    targets = draw(st.permutations(floor))[:boxes]
    return Board(6, 6, *map(frozenset, (floor, targets, floor[:boxes])), floor[-1])


@given(any_boards())
def test_the_solver_agrees_with_brute_force(board):
    moves = solve(board)
    assert (None if moves is None else len(moves)) == shortest_by_brute_force(board)
    assert moves is None or functools.reduce(Board.move, moves, board).solved


def test_the_solver_tells_its_limit_apart_from_no_solution():
    with pytest.raises(SearchLimitError):
        solve(generate(0, 7, 2, (12, 20)), max_states=5)
    assert solve(Board.parse("#####\n#XPO#\n#####")) is None


@pytest.mark.parametrize(
    ("size", "boxes", "steps"), [(5, 1, (4, 8)), (5, 1, (1, 1)), (6, 2, (6, 9)), (7, 1, (10, 12))]
)
def test_solution_steps_bound_the_true_shortest_solution(size, boxes, steps):
    for seed in range(25):
        board = generate(seed, size, boxes, steps)
        assert steps[0] <= shortest_by_brute_force(board) <= steps[1]
        assert (board.height, board.width, len(board.boxes)) == (size, size, boxes)


def test_training_and_evaluation_share_no_layout():
    def layouts(split):
        boards = (generate(seed, 5, 1, (4, 8), split) for seed in range(600))
        return {(board.floor, board.boxes, board.targets) for board in boards}

    train, held_out = layouts("train"), layouts("eval")
    assert len(train) > 100 and len(held_out) > 30
    assert train.isdisjoint(held_out)


def test_a_seed_gives_the_same_board_in_another_process():
    boards = "[generate(seed, 6, 2, (4, 8)).rows() for seed in range(10)]"
    printed = subprocess.check_output(
        [sys.executable, "-c", f"from envs.sokoban import generate; print(ascii({boards}))"],
        env=os.environ | {"PYTHONHASHSEED": "123"},
        cwd=ROOT,
        text=True,
    )
    assert printed.strip() == ascii([generate(seed, 6, 2, (4, 8)).rows() for seed in range(10)])


def test_a_range_that_cannot_be_met_is_an_error():
    with pytest.raises(ValueError, match="widen solution_steps"):
        generate(0, 5, 1, (60, 70))
