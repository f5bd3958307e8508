import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer.algo.estimators import (
    bilevel_gae,
    dr_grpo,
    gae,
    gigpo,
    grpo,
    rloo,
    whiten,
)


def test_grpo_standardises_by_the_sample_deviation():
    returns = [1.0, 0.0, 0.0, 0.5]
    expected = [(r - 0.375) / statistics.stdev(returns) for r in returns]
    assert grpo(returns) == pytest.approx(expected)


@pytest.mark.parametrize(
    "returns",
    [[np.float32(0.95)] * 7, [0.95, float(np.float32(0.95))], [0.1 + 0.2 - 0.3, 0.0], [3.0]],
)
def test_rounding_noise_is_no_advantage(returns):
    assert all(kind(returns).tolist() == [0] * len(returns) for kind in (grpo, dr_grpo, rloo))


def test_dr_grpo_and_rloo_keep_the_scale_of_the_returns():
    assert dr_grpo([4.0, 0.0, 0.0, 2.0]) == pytest.approx([2.5, -1.5, -1.5, 0.5])
    assert rloo([4.0, 0.0, 0.0, 2.0]) == pytest.approx([4 - 2 / 3, -2, -2, 2 - 4 / 3])


def test_gigpo_credits_the_shorter_way_to_the_same_return():
    # From state a, the returns to go are 1, then 0.25 and 0.5 for the episode that came back.
    advantages = gigpo([[1], [0, 0, 1]], ["a", "aab"], gamma=0.5, step_weight=2)
    deviation = statistics.stdev([1, 0.25, 0.5])
    expected = [2 * (to_go - 7 / 12) / deviation for to_go in (1, 0.25, 0.5)]
    assert np.concatenate(advantages) == pytest.approx([*expected, 0])


def test_bilevel_gae_by_hand():
    values = [np.array([0.1, 0.2]), np.array([0.3, 0.6])]
    # Over turns: errors 0.5 + 0.5 x 0.6 - 0.2 and 1 - 0.6, so returns 0.2 + 0.6 + 0.1 and 1.
    first, second = bilevel_gae([0.5, 1], values, gamma=0.8, lam=0.5, turn_gamma=0.5)
    assert first == pytest.approx([0.8 * 0.2 - 0.1 + 0.4 * 0.7, 0.7])
    assert second == pytest.approx([0.8 * 0.6 - 0.3 + 0.4 * 0.4, 0.4])


def test_a_small_real_difference_is_an_advantage():
    assert grpo([1.0, 0.999]) == pytest.approx([0.5**0.5, -(0.5**0.5)])


@given(
    st.lists(
        st.tuples(st.floats(-2, 2), st.lists(st.floats(-2, 2), min_size=1, max_size=4)),
        min_size=1,
        max_size=4,
    ),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_gae_is_the_discounted_sum_of_errors_across_turns(turns, gamma, lam):
    rewards = [r for reward, values in turns for r in [0] * (len(values) - 1) + [reward]]
    values = [v for _, own in turns for v in own] + [0]
    errors = [r + gamma * values[t + 1] - values[t] for t, r in enumerate(rewards)]
    expected = [
        sum((gamma * lam) ** k * e for k, e in enumerate(errors[t:])) for t in range(len(errors))
    ]
    actual = gae([reward for reward, _ in turns], [np.array(v) for _, v in turns], gamma, lam)
    assert [len(part) for part in actual] == [len(v) for _, v in turns]
    assert np.concatenate(actual) == pytest.approx(expected, abs=1e-9)


def test_only_a_cut_from_outside_bootstraps():
    values = [np.array([0.2, 0.7])]
    assert gae([0.0], values, 1, 1)[0] == pytest.approx([-0.2, -0.7])
    assert gae([0.0], values, 1, 1, cut=True)[0] == pytest.approx([0.5, 0])


def test_whitening_is_over_all_tokens():
    flat = np.concatenate(whiten([np.array([1.0, 2.0]), np.array([6.0])]))
    assert (flat.mean(), flat.std(ddof=1)) == pytest.approx((0, 1))
    assert not whiten([np.full(3, 0.95)])[0].any()


def test_gae_keeps_the_reward_of_a_turn_with_no_token():
    values = [np.zeros(0), np.zeros(1), np.zeros(0), np.zeros(1)]
    found = gae([8, 1, 2, 4], values, gamma=1, lam=1)
    assert [turn.tolist() for turn in found] == [[], [7], [], [4]] and not whiten([])
