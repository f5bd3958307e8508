import pytest
import torch

from agent_trainer.learner.muon import Muon
from agent_trainer.learner.optimizer import Optimizer
from tests.helpers import small_config
from tests.models import relative_error, stock_model


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_follows_torchs_own(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = torch.nn.Parameter(start.clone()), torch.nn.Parameter(start.clone())
    optimizers = [
        Muon([ours], weight_decay=0.1),
        torch.optim.Muon([theirs], 0.01, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    ]
    optimizers[0].param_groups[0]["lr"] = 0.01
    for _ in range(4):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert relative_error(ours.data - start, theirs.data - start) < 0.03  # Torch's uses bfloat16.


def test_gradients_are_clipped_and_their_norm_reported():
    layer, applied = torch.nn.Sequential(torch.nn.Linear(2, 2)), []
    optimizer = Optimizer(layer, small_config("optim.max_grad_norm=0.5", "optim.name=adamw").optim)
    optimizer._parts[1].register_step_pre_hook(
        lambda *_: applied.append(layer[0].weight.grad.norm())
    )
    layer[0].weight.grad = torch.full((2, 2), 3.0)
    assert optimizer.step(0.1) == pytest.approx(6)
    assert applied == [pytest.approx(0.5)]


def test_weight_decay_spares_embeddings_and_norms():
    model = stock_model("llama")
    before = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    Optimizer(model, small_config("optim.weight_decay=0.5").optim).step(0.1)
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(parameter.data, before[name] * (0.95 if "_proj" in name else 1))


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_weight_decay_reaches_a_mixtures_experts(optimizer):
    model = stock_model("mixtral", num_local_experts=4)
    experts = [weight for weight in model.parameters() if weight.ndim == 3]
    expected = [0.95 * weight.detach() for weight in experts]
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    config = small_config("optim.weight_decay=0.5", f"optim.name={optimizer}")
    Optimizer(model, config.optim).step(0.1)
    assert experts
    torch.testing.assert_close([weight.data for weight in experts], expected)
