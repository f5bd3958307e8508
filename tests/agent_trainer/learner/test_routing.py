"""The metrics of how a mixture spreads tokens over its experts."""

import random

import pytest

from tests.models import conversations, learner_for, stock_model


def test_padding_does_not_count_in_the_experts_loads():
    samples = conversations(random.Random(0), history=None)

    def max_load(budget):
        settings = ("learner.packing=rows", f"learner.micro_batch_tokens={budget}")
        learner = learner_for(stock_model("mixtral", num_local_experts=4), *settings)
        return learner.update(samples, 1).metrics["moe/max_load"]

    assert max_load(4096) == pytest.approx(max_load(1))  # At 1, each row is alone.
