import math

import pytest
import torch

from agent_trainer.algo.aggregation import token_weights
from agent_trainer.algo.loss_hook import LossInputs
from agent_trainer.algo.losses import BUILT_IN, k3, opsd
from tests.helpers import small_config


def surrogate(name, logprobs, old, advantages, lengths=(1,)):
    """Each token's loss, and where a clip holds it."""
    logged, settings = {}, small_config().algo
    inputs = LossInputs(logprobs, old, advantages, None, lengths, settings, logged.__setitem__)
    return BUILT_IN[name](inputs), logged.get("clip_fraction")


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
    actual, held = surrogate("clipped", logprob, torch.tensor(0.0), torch.tensor(advantage))
    actual.backward()
    assert (actual.item(), held.item()) == (pytest.approx(loss), clipped)
    assert logprob.grad.item() == pytest.approx(0 if clipped else loss)


def gate(tau, ratio):
    return 1 / (1 + math.exp(-tau * (ratio - 1)))


# Two replies, with ratios 2 and 0.605 (geometric mean 1.1) and with 1.5. Each old log-prob is -2.
RATIOS, ADVANTAGES = [2, 0.605, 1.5], [1, -2, 1]
SAPO = [(1, 2, 1), (1.05, 0.605, -2), (1, 1.5, 1)]
WORKED = {
    "gspo": ([-1.1, 2.2, -1.28], [-1.1, 2.2, 0], [False, False, True]),
    "cispo": (
        [-1.28 * (math.log(2) - 2), 1.21 * (math.log(0.605) - 2), -1.28 * (math.log(1.5) - 2)],
        [-1.28, 1.21, -1.28],
        [True, False, True],
    ),
    "sapo": (
        [-4 / tau * gate(tau, r) * a for tau, r, a in SAPO],
        [-4 * gate(tau, r) * (1 - gate(tau, r)) * r * a for tau, r, a in SAPO],
        None,
    ),
}


@pytest.mark.parametrize("name", WORKED)
def test_losses_gradients_and_clips_by_hand(name):
    old = torch.full((3,), -2.0)
    logprobs = (old + torch.tensor(RATIOS).log()).requires_grad_()
    losses, clipped = surrogate(name, logprobs, old, torch.tensor(ADVANTAGES).float(), [2, 1])
    losses.sum().backward()
    assert losses.tolist() == pytest.approx(WORKED[name][0], abs=1e-5)
    assert logprobs.grad.tolist() == pytest.approx(WORKED[name][1], abs=1e-5)
    assert (None if clipped is None else clipped.tolist()) == WORKED[name][2]


def test_the_distillation_loss_and_its_clamp():
    logprobs = torch.tensor([-1.0, -2.0, -30.0], requires_grad=True)
    losses = opsd(LossInputs(logprobs, *[None] * 5, lambda *_: None, None, -torch.ones(3)))
    assert losses.tolist() == pytest.approx([0, torch.e - 2, torch.e**10 - 11])
    assert torch.autograd.grad(losses.sum(), logprobs)[0].tolist() == pytest.approx(
        [0, 1 - torch.e, 0]
    )


def test_k3_averages_to_the_true_kl():
    p, q = torch.tensor([0.2, 0.5, 0.3]), torch.tensor([0.6, 0.1, 0.3])
    torch.testing.assert_close((p * k3(p.log(), q.log())).sum(), (p * (p / q).log()).sum())


def test_extreme_ratios_stay_finite():
    far, zero = torch.tensor(-500.0), torch.tensor(0.0)
    assert k3(far, zero).isfinite()
    assert surrogate("clipped", zero, far, -torch.ones(()))[0].isfinite()


@pytest.mark.parametrize(
    ("aggregation", "expected"),
    [("token_mean", 0.625), ("sequence_mean", 0.75), ("constant", 0.25)],
)
def test_two_tokens_at_one_and_six_at_a_half(aggregation, expected):
    lengths = {("a", 0): 2, ("b", 0): 1, ("b", 1): 5, ("masked", 0): 0}
    trees = {episode: episode for episode, _ in lengths}
    weights = token_weights(lengths, aggregation, 10, trees).values()
    total = sum(
        w * n * loss for w, n, loss in zip(weights, lengths.values(), [1, 0.5, 0.5, 9], strict=True)
    )
    assert total == pytest.approx(expected)
