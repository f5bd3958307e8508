"""The tree gives what stock transformers gives on plain rows."""

import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent_trainer.learner.networks import Critic, PolicyNetwork
from agent_trainer.learner.objective import per_token
from agent_trainer.learner.packing import pack
from agent_trainer.model import attention, varlen
from agent_trainer.model.tree import build_tree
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
    policy, critic = PolicyNetwork(ours, dtype), Critic(ours, dtype)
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


def varlen_by_definition(query, key, value, *layout, scale, window_size):
    """What torch and flash-attn document for their kernels, one sequence at a time."""
    *starts, most_queries, most_keys = layout
    assert {one.dtype for one in starts} == {torch.int32} and window_size[1] == 0
    lengths = [one.diff().tolist() for one in starts]
    assert most_queries >= max(lengths[0]) and most_keys >= max(lengths[1])
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    outputs = []
    for q, k, v in zip(
        query.split(lengths[0]), key.split(lengths[1]), value.split(lengths[1]), strict=True
    ):
        visible = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
        if window_size[0] >= 0:
            visible = visible.triu(len(k) - len(q) - window_size[0])
        scores = torch.einsum("qhd,khd->hqk", q, k).masked_fill(~visible, -torch.inf)
        outputs.append(torch.einsum("hqk,khd->qhd", (scores * scale).softmax(-1), v))
    return torch.cat(outputs)


@pytest.mark.parametrize("keys_per_call", [40, 10**6])
@pytest.mark.parametrize("history", [0, 1, None])
@pytest.mark.parametrize("architecture", ["qwen2", "mistral"])
def test_the_layout_for_the_gpus_kernel_is_the_tree(
    monkeypatch, architecture, history, keys_per_call
):
    device, kernel = torch.device("cpu"), Mock(side_effect=varlen_by_definition)
    stock, ours = cached_pair(architecture, device)
    monkeypatch.setattr(varlen, "kernel_for", lambda *_: kernel)
    monkeypatch.setattr(varlen, "KEYS_PER_CALL", keys_per_call)
    samples = conversations(random.Random(0), history)
    assert max(errors(architecture, device, samples, 150)) < 1e-4 and kernel.called
    assert {call.args[1].shape[1] for call in kernel.call_args_list} == {2}  # No key is repeated.
    kernel.reset_mock()
    engine = NativeEngine(ours, small_config().sampler)
    for part in (samples[::2], samples[1::2]):  # The second finds some of its prefixes cached.
        requests = [Request(sample.prompt_ids, 2, 1.0, 0, ()) for sample in part]
        for request, reply in zip(requests, complete(engine, requests), strict=True):
            expected = stock_logprobs(stock, request.prompt_ids, reply.ids).tolist()
            assert reply.logprobs == pytest.approx(expected, abs=2e-4)
    assert kernel.called


def test_torchs_kernel_takes_our_arguments_forwards_and_backwards():
    """On tensors with no storage, for which torch has a rule that needs no GPU."""
    tree = build_tree([(1, 2, 3, 4), (1, 2, 5)])
    [runs] = varlen.runs_by_call(tree, np.arange(5), None, 3, torch.device("meta"))
    query, key = (torch.empty(5, heads, 8, device="meta", requires_grad=True) for heads in (4, 2))
    runs.attend(varlen.installed_kernel(), 0.5, query, key, key).sum().backward()
    assert (query.grad.shape, key.grad.shape) == (query.shape, key.shape)


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", [*TREE_ARCHITECTURES, "mistral"])
def test_the_gpus_kernel_stays_near_stock_float32(monkeypatch, architecture):
    kernel = Mock(side_effect=varlen.installed_kernel())
    monkeypatch.setattr(varlen, "installed_kernel", lambda: kernel)
    samples = conversations(random.Random(0), 1)
    assert max(errors(architecture, torch.device("cuda"), samples, 150, dtype="bfloat16")) < 0.1
    assert kernel.called


@pytest.mark.parametrize("architecture", ["qwen2", "mistral", "gemma2"])
def test_a_long_tree_keeps_no_mask_and_no_gathered_keys(monkeypatch, architecture):
    monkeypatch.setattr(attention, "PAIRS_PER_CALL", 2000)
    monkeypatch.setattr(attention, "_PAIRS_KEPT", 0)
    device, samples = torch.device("cpu"), conversations(random.Random(0), None, system_tokens=200)
    assert max(errors(architecture, device, samples, 999)) < 1e-4

    def kept_for_each_token(length):
        sizes = []
        [batch] = pack([Sample("", 0, (1,) * length, (2,))], 999, True, device)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(
                (t.untyped_storage().data_ptr(), t.untyped_storage().nbytes(), t)
            ),
            lambda _: None,
        ):
            batch.hidden_UD(cached_pair(architecture, device)[1].base_model)
        return sum({address: size for address, size, _ in sizes}.values()) / length

    assert kept_for_each_token(800) <= kept_for_each_token(200)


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

    def broken(self, tree, *args, **kwargs):
        if fault == "mask":
            tree.ends[:] = len(tree.ids)
        else:
            tree.positions[:] = range(len(tree.ids))
        build(self, tree, *args, **kwargs)

    monkeypatch.setattr(attention.TreeAttention, "__init__", broken)
    assert min(errors("llama", device, conversations(random.Random(0), 1), 999)) > 1e-2
