import pytest

from envs.sokoban import Board

ROOM = Board.parse("######\n#PX_O#\n#_XO_#\n#____#\n######")


def test_walking_into_a_box_pushes_it():
    assert ROOM.move("Right").rows()[1] == "#_PXO#"
    assert ROOM.move("Right").move("Right").rows()[1] == "#__P√#"


@pytest.mark.parametrize(
    "moves",
    [["Up"], ["Right", "Right", "Right"], ["Down", "Down", "Right", "Up"]],
    ids=["wall", "box against wall", "box against box"],
)
def test_a_blocked_move_changes_nothing(moves):
    board = ROOM
    for move in moves[:-1]:
        board = board.move(move)
    assert board.move(moves[-1]) == board


def test_a_layout_does_not_depend_on_the_player():
    assert ROOM.move("Down").layout_id == ROOM.layout_id != ROOM.move("Right").layout_id


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#####\n#_XO#\n#####", "exactly one player"),
        ("#####\n#PX_#\n#####", "as many targets"),
        ("#####\n#PXO_\n#####", "open at its edge"),
        ("#####\n#PXz#\n#####", "'z'"),
    ],
)
def test_a_bad_board_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        Board.parse(text)
