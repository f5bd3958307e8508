"""The tree gives what stock transformers gives on plain rows."""

import random

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent_trainer.learner import networks
from agent_trainer.learner.networks import Critic, Policy
from agent_trainer.learner.objective import per_token
from agent_trainer.learner.packing import pack
from agent_trainer.model import attention
from agent_trainer.trajectory import Sample
from tests.models import (
    TREE_ARCHITECTURES,
    VOCABULARY,
    cached_pair,
    conversations,
    flat_gradient,
    relative_error,
    stock_distributions,
)

TEMPERATURE = 0.7


def errors(architecture, device, samples, budget, as_trees=True):
    """The relative errors of log-probs, entropies, values and both networks' gradients."""
    stock, ours = cached_pair(architecture, device)
    policy, critic = Policy(ours), Critic(ours)
    torch.nn.init.normal_(critic.head.weight)
    order, actual = [], []
    for batch in pack(samples, budget, as_trees, device):
        outputs = torch.stack([*policy(batch, TEMPERATURE, train_entropy=True), critic(batch)])
        (outputs * per_token(batch, [s.advantages for s in batch.samples])).sum().backward()
        order += batch.samples
        actual.append(outputs.detach())
    assert sorted(s.key for s in order) == sorted(s.key for s in samples)
    gradients = [flat_gradient(ours), flat_gradient(critic.backbone)]

    scales = torch.tensor([a for s in order for a in s.advantages], device=device)
    logs = torch.cat(
        [stock_distributions(stock, s.prompt_ids, s.reply_ids, TEMPERATURE) for s in order]
    )
    logprobs = logs[range(len(logs)), [token for s in order for token in s.reply_ids]]
    entropy = torch.distributions.Categorical(logits=logs).entropy()
    ((logprobs + entropy) * scales).sum().backward()
    expected_gradients = [flat_gradient(stock)]
    rows = [
        (torch.tensor([s.prompt_ids + s.reply_ids], device=device), len(s.prompt_ids))
        for s in order
    ]
    hidden = torch.cat([stock.base_model(ids).last_hidden_state[0, n - 1 : -1] for ids, n in rows])
    values = critic.head(hidden)[:, 0]
    (values * scales).sum().backward()
    expected_gradients.append(flat_gradient(stock.base_model))
    expected = [logprobs.detach(), entropy.detach(), values.detach(), *expected_gradients]
    return list(map(relative_error, [*torch.cat(actual, 1), *gradients], expected))


@pytest.mark.parametrize("history", [0, 1, 2, None])
@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
@settings(max_examples=6)
@example(seed=1, budget=1, system=1)
@example(seed=2, budget=10**6, system=130)
@given(seed=st.integers(0, 10**6), budget=st.integers(1, 400), system=st.integers(0, 110))
def test_logprobs_values_and_gradients(architecture, history, device, seed, budget, system):
    samples = conversations(random.Random(seed), history, system_tokens=system)
    assert max(errors(architecture, device, samples, budget)) < 1e-4


@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
def test_padded_rows_agree_too(architecture, device):
    samples = conversations(random.Random(0), None)
    assert max(errors(architecture, device, samples, 150, as_trees=False)) < 1e-4


def test_a_head_in_many_chunks_agrees(device, monkeypatch):
    monkeypatch.setattr(networks, "_LOGITS_PER_CHUNK", 5 * VOCABULARY)
    assert max(errors("llama", device, conversations(random.Random(0), 1), 999)) < 1e-4


def test_identical_replies_keep_their_own_loss_terms(device):
    samples = [
        Sample(name, 0, (1, 2), (3, 4), None, (a, a)) for name, a in (("a", 1.0), ("b", -3.0))
    ]
    assert next(pack(samples, 99, True, device)).ids_BN.numel() == 3
    assert max(errors("llama", device, samples, 99)) < 1e-4


@pytest.mark.parametrize("fault", ["positions", "mask"])
def test_the_comparison_notices_a_broken_tree(monkeypatch, fault):
    device, build = torch.device("cpu"), attention.TreeAttention.__init__
    cached_pair("llama", device)

    def broken(self, tree, *args):
        if fault == "mask":
            tree.ends[:] = len(tree.ids)
        else:
            tree.positions[:] = range(len(tree.ids))
        build(self, tree, *args)

    monkeypatch.setattr(attention.TreeAttention, "__init__", broken)
    assert min(errors("llama", device, conversations(random.Random(0), 1), 999)) > 1e-2
