"""The lean layers against the stock ones, with no weight left at its starting value."""

import copy
import random

import pytest
import torch

from agent_trainer.learner.networks import PolicyNetwork
from agent_trainer.learner.packing import pack
from agent_trainer.model.trial import enable_trees
from tests.models import conversations, relative_error, stock_logprobs, stock_model

WINDOWED = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 0}


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("llama", {}), ("llama", {"rms_norm_eps": 0.1}), ("qwen2", WINDOWED), ("qwen3", {})],
)
def test_they_give_the_stock_gradients_and_skip_what_nobody_reads(architecture, changes):
    stock = stock_model(architecture, **changes)
    for parameter in stock.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    ours, rows = copy.deepcopy(stock), []
    assert enable_trees(ours, 1024) is None
    for layer in ours.model.layers:
        layer.mlp.register_forward_hook(lambda _, inputs, __: rows.append(inputs[0].shape[1]))
    samples = conversations(random.Random(0), history=1, episodes=4)
    [batch] = pack(samples, 9999, True, ours.device)

    actual = PolicyNetwork(ours)(batch, 1.0)[0]
    expected = torch.cat([stock_logprobs(stock, s.prompt_ids, s.reply_ids) for s in batch.samples])
    ((actual + expected) * torch.randn_like(actual)).sum().backward()

    assert relative_error(actual.detach(), expected.detach()) < 1e-5
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        assert relative_error(mine.grad, theirs.grad) < 1e-3
    assert rows == [batch.ids_BN.numel(), len(batch.sources_U.unique())] and rows[1] < rows[0]
