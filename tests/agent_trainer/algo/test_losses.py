import math

import pytest
import torch

from agent_trainer.algo.losses import clipped_surrogate, k3, token_weights
from agent_trainer.trajectory import Sample


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "clipped"),
    [
        (1.25, 1, -1.25, False),
        (1.5, 1, -1.28, True),
        (0.5, 1, -0.5, False),
        (0.75, -1, 0.8, True),
        (1.5, -1, 1.5, False),
    ],
)
def test_clipping_is_asymmetric_and_pessimistic(ratio, advantage, loss, clipped):
    logprob = torch.tensor(math.log(ratio), requires_grad=True)
    actual, held = clipped_surrogate(logprob, torch.tensor(0.0), torch.tensor(advantage), 0.2, 0.28)
    actual.backward()
    assert (actual.item(), held.item()) == (pytest.approx(loss), clipped)
    assert logprob.grad.item() == pytest.approx(0 if clipped else loss)


def test_k3_averages_to_the_true_kl():
    p, q = torch.tensor([0.2, 0.5, 0.3]), torch.tensor([0.6, 0.1, 0.3])
    torch.testing.assert_close((p * k3(p.log(), q.log())).sum(), (p * (p / q).log()).sum())


def test_extreme_ratios_stay_finite():
    far, zero = torch.tensor(-500.0), torch.tensor(0.0)
    assert k3(far, zero).isfinite()
    assert clipped_surrogate(zero, far, -torch.ones(()), 0.2, 0.2)[0].isfinite()


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [("token_mean", 0.625), ("sequence_mean", 0.75), ("constant", 0.25)],
)
def test_two_tokens_at_one_and_six_at_a_half(aggregation, expected):
    lengths = {("a", 0): 2, ("b", 0): 1, ("b", 1): 5, ("masked", 0): 0}
    samples = [Sample(*key, (1,), (2,) * length) for key, length in lengths.items()]
    weights = token_weights(samples, aggregation, fixed_tokens=10)
    total = sum(
        w * n * loss for w, n, loss in zip(weights, lengths.values(), [1, 0.5, 0.5, 9], strict=True)
    )
    assert total == pytest.approx(expected)
