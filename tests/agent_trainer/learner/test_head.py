"""The head in blocks, and the products beneath it, against plain autograd on whole logits."""

import pytest
import torch

from agent_trainer.learner import head
from agent_trainer.model import products
from tests.models import relative_error, stock_model


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "granite", "phi"])
def test_many_blocks_give_what_whole_logits_do(monkeypatch, device, architecture, frozen):
    """With a cap, a scale and a bias, in that order after the plain one."""
    monkeypatch.setitem(head._LOGITS_PER_BLOCK, device.type, 1)
    model = stock_model(architecture, device, vocab_size=900, hidden_size=128, head_dim=32)
    weights = list(model.get_output_embeddings().requires_grad_(not frozen).parameters())
    torch.nn.init.normal_(weights[-1], std=0.3)
    ids = torch.randint(900, (1, 70), device=device)
    targets = torch.cat([ids[0, 4:], torch.tensor([0, 255, 256, 899], device=device)])
    hidden = []
    model.base_model.register_forward_hook(lambda *call: hidden.append(call[2].last_hidden_state))
    whole = torch.distributions.Categorical(logits=model(ids).logits[0] / 0.7)
    expected = torch.stack([whole.log_prob(targets), whole.entropy()])
    actual = torch.stack(head.score(model, hidden[0][0], targets, 0.7, "float32"))
    assert max(map(relative_error, actual.detach(), expected.detach())) < 1e-5

    scales, inputs = torch.randn_like(actual), hidden + ([] if frozen else weights)
    gradients = [torch.autograd.grad(y, inputs, scales, True) for y in (actual, expected)]
    assert max(map(relative_error, *gradients)) < 1e-4


@pytest.mark.parametrize("shape", [(1,), (8, 1), (16, 1), (2, 70), (0,), ()])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("wide", "intel"), [(False, False), (True, False), (True, True)])
def test_each_kernel_gives_torchs_own_products_and_gradients(monkeypatch, shape, bias, wide, intel):
    monkeypatch.setattr(products, "_WIDE_VECTORS", wide)
    monkeypatch.setattr(products, "_IS_INTEL", intel)
    monkeypatch.setattr(products, "_LARGE_WEIGHT", 0)
    torch.manual_seed(0)
    layer, results = torch.nn.Linear(130, 200, bias), []
    x, scales = torch.randn(260, *shape).movedim(0, -1)[..., ::2], torch.randn(*shape, 200)
    inputs = [x.requires_grad_(), *layer.parameters()]
    for _ in ("stock", "ours"):
        results.append([y := layer(x), *torch.autograd.grad(y, inputs, scales)])
        with torch.inference_mode():
            results[-1].append(layer(x))
        products.use_fastest_products(layer)
    assert (type(layer) is not torch.nn.Linear) == products._AVAILABLE
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
