import pytest

from agent_trainer.data.problems import Problems
from agent_trainer.errors import UserError

ITEMS = [{"id": name} for name in "abcdefga"]


def test_each_epoch_has_every_training_problem_once_and_no_held_out_one():
    problems = Problems(ITEMS, held_out=2, seed=0)
    assert [problems.evaluation(n).id for n in range(2)] == ["a", "b"]
    epochs = [[problems.training(5 * epoch + n).id for n in range(5)] for epoch in range(3)]
    assert all(sorted(epoch) == list("cdefg") for epoch in epochs) and epochs[0] != epochs[1]


def test_generated_problems_are_split_and_evaluation_ignores_the_runs_seed():
    one, other = Problems(None, 9, seed=0), Problems(None, 9, seed=1)
    assert one.evaluation(3) == other.evaluation(3) and one.training(3) != other.training(3)
    assert {one.training(n).seed for n in range(999)}.isdisjoint(
        one.evaluation(n).seed for n in range(999)
    )


def test_holding_out_everything_is_an_error():
    with pytest.raises(UserError, match=r"lower eval\.episodes"):
        Problems(ITEMS, held_out=8, seed=0).training(0)


def test_problems_that_are_objects_are_known_by_their_attributes():
    class Level:
        def __init__(self, number):
            self.number = number

    one, same, other = (
        Problems([Level(n) for n in numbers], 1, 0) for numbers in ([1, 2], [1, 2], [1, 3])
    )
    assert one._split == same._split != other._split and one.count == 1
