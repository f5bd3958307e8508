from dataclasses import replace

import numpy as np
import pytest

from agent_trainer.errors import UserError
from agent_trainer.training.scoring import Algorithm, score_groups
from agent_trainer.trajectory import Group
from tests.helpers import episode, small_config, wait

UNEQUAL = Group("g", "task", (episode("short", [0], [2]), episode("long", [0, 0, 1], [1, 3, 2])))


def test_every_reply_token_of_every_turn_gets_its_episodes_advantage():
    samples = wait(score_groups([UNEQUAL], Algorithm.of(small_config().algo), None, 0, 0))
    signs = {sample.key: [round(a * 2**0.5, 9) for a in sample.advantages] for sample in samples}
    assert signs == {
        ("short", 0): [-1, -1],
        ("long", 0): [1],
        ("long", 1): [1, 1, 1],
        ("long", 2): [1, 1],
    }


class ConstantCritic:
    async def call(self, _, samples):
        return {sample.key: np.full(len(sample.reply_ids), 0.25) for sample in samples}


def scored(group, *overrides):
    return wait(
        score_groups([group], Algorithm.of(small_config(*overrides).algo), ConstantCritic(), 0, 0)
    )


def test_gigpo_matches_turns_by_the_true_state_and_not_by_what_is_seen():
    def in_states(one, keys):
        turns = (replace(t, info={"state_key": k}) for t, k in zip(one.turns, keys, strict=True))
        return replace(one, turns=tuple(turns))

    group = Group("g", "task", tuple(map(in_states, UNEQUAL.episodes, [[[1]], [[0], [1], [2]]])))
    signs = [sample.advantages[0] * 2**0.5 for sample in scored(group, "algo=gigpo")]
    assert signs == pytest.approx([-2, 1, 2, 1])
    with pytest.raises(UserError, match="state_key"):
        scored(UNEQUAL, "algo=gigpo")


def test_a_turn_discount_reaches_the_critics_targets():
    samples = scored(UNEQUAL, "algo=ppo", "algo.critic.turn_gamma=0.5")
    targets = [target for sample in samples for target in sample.value_targets]
    assert targets == pytest.approx([0, 0, 0.25, 0.5, 0.5, 0.5, 1, 1])


def test_a_late_reward_reaches_earlier_turns_through_the_critic():
    samples = scored(UNEQUAL, "algo=ppo", "algo.critic.gamma=0.5")
    targets = [target for sample in samples for target in sample.value_targets]
    assert targets == pytest.approx([0, 0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])
    advantages = [advantage for sample in samples for advantage in sample.advantages]
    assert advantages == pytest.approx((targets - np.mean(targets)) / np.std(targets, ddof=1))
