import pytest

from agent_trainer.errors import UserError
from agent_trainer.sources.buffer import Buffer, BufferState
from agent_trainer.sources.problems import Problems
from agent_trainer.trajectory import Group
from tests.helpers import episode, wait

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


class Failing:
    def __init__(self, failures_by_group):
        self.failures = failures_by_group

    async def group(self, index):
        errors = ["lost" if n < self.failures[index] else None for n in range(4)]
        return Group(str(index), "task", tuple(episode("e", [0], error=error) for error in errors))


@pytest.mark.parametrize("failures", [[1, 1, 1, 1, 4], [2, 2, 0, 3, 2, 2]])
def test_a_run_stops_only_when_episodes_keep_failing(failures):
    buffer = Buffer(Failing(failures), 1, BufferState())
    assert [wait(buffer.take())[0].id for _ in failures[1:]] == list("01234")[: len(failures) - 1]
    with pytest.raises(UserError, match=r"keep failing.*lost"):
        wait(buffer.take())
