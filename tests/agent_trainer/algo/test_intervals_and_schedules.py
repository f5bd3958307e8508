import random
from dataclasses import replace

import pytest
import scipy.stats

from agent_trainer.algo.schedules import lr_share, warm_start_lr_share
from agent_trainer.evaluation.evaluator import _lift
from agent_trainer.evaluation.intervals import success_rate
from agent_trainer.trajectory import Group
from tests.helpers import episode, small_config


def test_distinct_problems_give_wilsons_interval():
    rate = success_rate([(str(n), n < 8) for n in range(10)])
    assert (rate.low, rate.mean, rate.high) == pytest.approx((0.4902, 0.8, 0.9433), abs=1e-4)


def test_replaying_the_same_problems_does_not_narrow_the_interval():
    once = [(str(n), n < 20) for n in range(40)]
    assert 0 <= success_rate(once).low - success_rate(once * 10).low < 0.01


@pytest.mark.parametrize("problems", [2, 3, 5])
def test_the_interval_covers_the_true_rate_with_few_problems(problems):
    rng, covered = random.Random(0), 0
    for _ in range(300):
        chances = [rng.betavariate(2, 2) for _ in range(problems)] * 50
        rate = success_rate([(str(chance), rng.random() < chance) for chance in chances])
        covered += rate.low <= 0.5 <= rate.high
    assert covered / 300 >= 0.92


def test_the_interval_covers_the_true_rate_when_problems_differ():
    rng, covered = random.Random(0), 0
    for _ in range(400):
        chances = [rng.betavariate(0.7, 0.3) for _ in range(40)]
        rate = success_rate(
            [(str(n), rng.random() < chances[n]) for n in rng.choices(range(40), k=256)]
        )
        covered += rate.low <= 0.7 <= rate.high
    assert 0.92 <= covered / 400 <= 0.98


@pytest.mark.parametrize(
    ("schedule", "after_the_peak"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [0.7, 0.4, 0.1, 0.1]),
        ("cosine", [0.775, 0.325, 0.1, 0.1]),
    ],
)
def test_schedules(schedule, after_the_peak):
    optim = small_config(
        f"optim.schedule={schedule}",
        "optim.warmup_steps=2",
        "optim.decay_steps=3",
        "optim.final_lr_share=0.1",
    ).optim
    assert [lr_share(step, optim) for step in range(1, 8)] == pytest.approx(
        [0.5, 1, 1, *after_the_peak]
    )


def test_the_warm_start_rises_holds_and_falls():
    assert [warm_start_lr_share(step, 100) for step in (1, 2, 51, 100)] == [0.5, 1, 1, 0.02]


def test_a_lift_has_students_interval():
    def played(wins):
        own = (
            replace(episode(str(n), [0]), problem_id=str(n), success=w) for n, w in enumerate(wins)
        )
        return [Group("g", "task", tuple(own))]

    found = _lift("lift", played([True, True, True, False]), played([False, False, True, False]))
    interval = scipy.stats.ttest_1samp([1, 1, 0, 0], 0).confidence_interval()
    assert list(found.values()) == pytest.approx([0.5, interval.low, interval.high])
