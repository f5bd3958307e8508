import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer.algo.schedules import task_weight
from agent_trainer.config.compose import load_config
from agent_trainer.data.quotas import Quotas


def plan(size, weights, steps):
    functions = {str(n): lambda step, w=w: w for n, w in enumerate(weights)}
    return [list(q.values()) for q in Quotas(size, functions, {}).plan(range(1, steps + 1))]


def test_remainders_take_turns():
    assert plan(8, [1, 1, 1], 3) == [[3, 3, 2], [3, 2, 3], [2, 3, 3]]


@given(st.integers(1, 9), st.lists(st.integers(0, 30), min_size=1, max_size=5).filter(any))
def test_a_whole_cycle_is_exact_however_small_a_weight(size, weights):
    totals = map(sum, zip(*plan(size, weights, sum(weights)), strict=True))
    assert list(totals) == [size * weight for weight in weights]


@pytest.mark.parametrize(
    ("schedule", "quarter"), [("linear", 3.25), ("cosine", 2.5 + 1.5 / math.sqrt(2))]
)
def test_schedules(schedule, quarter):
    keys = f"env=bandit weight=4 final_weight=1 schedule_steps=8 schedule={schedule}"
    task = load_config([f"tasks.a.{key}" for key in keys.split()]).tasks["a"]
    assert [task_weight(task, step) for step in (2, 4, 8, 99)] == pytest.approx(
        [quarter, 2.5, 1, 1]
    )
