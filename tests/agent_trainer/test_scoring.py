import numpy as np
import pytest

from agent_trainer.schema import CriticConfig
from agent_trainer.scoring import score_groups
from agent_trainer.trajectory import Group
from tests.helpers import episode, wait

UNEQUAL = Group("g", "task", (episode("short", [0], [2]), episode("long", [0, 0, 1], [1, 3, 2])))


def test_every_reply_token_of_every_turn_gets_its_episodes_advantage():
    samples = wait(score_groups([UNEQUAL], None, None, 0, 0))
    signs = {sample.key: [round(a * 2**0.5, 9) for a in sample.advantages] for sample in samples}
    assert signs == {
        ("short", 0): [-1, -1],
        ("long", 0): [1],
        ("long", 1): [1, 1, 1],
        ("long", 2): [1, 1],
    }


def test_a_late_reward_reaches_earlier_turns_through_the_critic():
    class Constant:
        async def call(self, _, samples):
            return {sample.key: np.full(len(sample.reply_ids), 0.25) for sample in samples}

    samples = wait(
        score_groups([UNEQUAL], CriticConfig(gamma=0.5, lam=1.0, warmup_steps=0), Constant(), 0, 0)
    )
    targets = [target for sample in samples for target in sample.value_targets]
    assert targets == pytest.approx([0, 0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])
    advantages = [advantage for sample in samples for advantage in sample.advantages]
    assert advantages == pytest.approx((targets - np.mean(targets)) / np.std(targets, ddof=1))
