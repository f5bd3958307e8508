"""The tree gives what stock transformers gives on plain rows."""

import random
from unittest.mock import Mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent_trainer.learner.networks import Critic, Policy
from agent_trainer.learner.objective import per_token
from agent_trainer.learner.packing import pack
from agent_trainer.model import attention, flash
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.native import NativeEngine
from agent_trainer.trajectory import Sample
from tests.helpers import complete, small_config
from tests.models import (
    TREE_ARCHITECTURES,
    cached_pair,
    conversations,
    flat_gradient,
    relative_error,
    stock_distributions,
    stock_logprobs,
)

TEMPERATURE = 0.7


def errors(architecture, device, samples, budget, as_trees=True, dtype="float32"):
    """The relative errors of log-probs, entropies, values and both networks' gradients."""
    stock, ours = cached_pair(architecture, device)
    policy, critic = Policy(ours, dtype), Critic(ours, dtype)
    torch.nn.init.normal_(critic.head.weight)
    order, actual = [], []
    for batch in pack(samples, budget, as_trees, device):
        outputs = torch.stack([*policy(batch, TEMPERATURE), critic(batch)])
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


def varlen_by_definition(query, key, value, *, cu_seqlens_q, cu_seqlens_k, softmax_scale, **rest):
    """What flash-attn documents for `flash_attn_varlen_func`, one sequence at a time."""
    assert cu_seqlens_q.dtype == cu_seqlens_k.dtype == torch.int32 and rest["causal"]
    lengths = cu_seqlens_q.diff().tolist(), cu_seqlens_k.diff().tolist()
    assert [rest["max_seqlen_q"], rest["max_seqlen_k"]] == list(map(max, lengths))
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    outputs = []
    for q, k, v in zip(
        query.split(lengths[0]), key.split(lengths[1]), value.split(lengths[1]), strict=True
    ):
        visible = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        scores = torch.einsum("qhd,khd->hqk", q, k).masked_fill(~visible, -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", (scores * softmax_scale).softmax(-1), v))
    return torch.cat(outputs)


@pytest.mark.parametrize("history", [0, 1, None])
def test_the_layout_for_flash_attn_is_the_tree(monkeypatch, history):
    device, kernel = torch.device("cpu"), Mock(side_effect=varlen_by_definition)
    stock, ours = cached_pair("qwen2", device)
    monkeypatch.setattr(flash, "kernel_for", lambda _: kernel)
    samples = conversations(random.Random(0), history)
    assert max(errors("qwen2", device, samples, 150)) < 1e-4 and kernel.called
    kernel.reset_mock()
    engine = NativeEngine(ours, small_config().sampler)
    for part in (samples[::2], samples[1::2]):  # The second finds some of its prefixes cached.
        requests = [Request(sample.prompt_ids, 2, 1.0, 0, ()) for sample in part]
        for request, reply in zip(requests, complete(engine, requests), strict=True):
            expected = stock_logprobs(stock, request.prompt_ids, reply.ids).tolist()
            assert reply.logprobs == pytest.approx(expected, abs=2e-4)
    assert kernel.called


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
def test_flash_attn_stays_near_stock_float32(monkeypatch, architecture):
    kernel = Mock(side_effect=pytest.importorskip("flash_attn").flash_attn_varlen_func)
    monkeypatch.setattr(flash, "_installed_kernel", lambda: kernel)
    samples = conversations(random.Random(0), 1)
    assert max(errors(architecture, torch.device("cuda"), samples, 150, dtype="bfloat16")) < 0.1
    assert kernel.called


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
