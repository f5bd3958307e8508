"""LoRA, bfloat16 and recomputed activations, each against the plain way."""

import copy
import random

import peft
import pytest
import torch
import transformers

from agent_trainer.config.schema import LoraConfig
from agent_trainer.learner.networks import (
    Critic,
    PolicyNetwork,
    as_it_is_now,
    recompute_activations,
)
from agent_trainer.learner.packing import pack
from agent_trainer.model.lora import add_adapter
from agent_trainer.model.weights import plain_weights, save_model
from tests.helpers import jsonl, train, weights
from tests.models import (
    TREE_ARCHITECTURES,
    conversations,
    flat_gradient,
    flat_weights,
    learner_for,
    model_pair,
    relative_error,
    stock_logprobs,
)

SAMPLES = conversations(random.Random(0), history=1)
LARGEST_GAP = {"float32": 0.0025, "bfloat16": 0.25}


def adapted(architecture, device, **changes):
    stock, ours = model_pair(architecture, device, **changes)
    add_adapter(ours, LoraConfig(rank=2, alpha=6), seed=0)
    for name, parameter in ours.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    return stock, ours


def rows(model, batch):
    return torch.cat([stock_logprobs(model, s.prompt_ids, s.reply_ids) for s in batch.samples])


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
def test_an_adapter_on_trees_is_stock_peft_on_rows(architecture, device):
    stock, ours = adapted(architecture, device)
    [batch] = pack(SAMPLES, 999, True, device)
    wrapped = peft.get_peft_model(
        stock, peft.LoraConfig(r=2, lora_alpha=6, target_modules="all-linear")
    )
    stock.load_state_dict(ours.state_dict())
    actual, expected = PolicyNetwork(ours)(batch, 1.0)[0], rows(wrapped.eval(), batch)
    (actual.sum() + expected.sum()).backward()
    assert relative_error(actual.detach(), expected.detach()) < 1e-5
    assert relative_error(flat_gradient(ours), flat_gradient(stock)) < 1e-4


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2"])
@torch.no_grad()
def test_a_merged_adapter_is_a_stock_model_with_the_same_outputs(tmp_path, architecture, device):
    stock, ours = adapted(architecture, device, tie_word_embeddings=True)
    [batch] = pack(SAMPLES, 999, True, device)
    expected = PolicyNetwork(ours)(batch, 1.0)[0]
    save_model(ours, plain_weights(ours), tmp_path, writes=True)
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert (
        relative_error(rows(merged, batch), expected)
        < 1e-5
        < 1e-2
        < relative_error(rows(stock, batch), expected)
    )


@torch.no_grad()
def test_the_reference_is_the_adapter_as_it_was(device):
    ours = adapted("llama", device)[1]
    [batch], policy = pack(SAMPLES, 999, True, device), PolicyNetwork(ours)
    before, reference = policy(batch, 1.0)[0], as_it_is_now(policy)
    for parameter in (p for p in ours.parameters() if p.requires_grad):
        parameter.mul_(2)
    after = policy(batch, 1.0)[0]
    assert torch.equal(reference(batch, 1.0)[0], before) and relative_error(after, before) > 1e-2
    assert torch.equal(policy(batch, 1.0)[0], after)


def test_a_small_adapter_survives_the_way_to_a_sampler_in_bfloat16(device):
    stock, ours = adapted("llama", device, hidden_size=256, intermediate_size=1024)
    for name, parameter in ours.named_parameters():
        parameter.data = parameter.data.bfloat16().float() * (2e-3 if "lora_B" in name else 1)
    name = "model.layers.0.mlp.up_proj.weight"
    base = stock.state_dict()[name].bfloat16().float()
    exact, sent, again = (
        dict(plain_weights(ours, dtype))[name] for dtype in ("float32", "bfloat16", "bfloat16")
    )

    def share_kept(weight):
        moved = weight.bfloat16().float() - base
        return float((moved * (exact - base)).sum() / (exact - base).square().sum())

    assert share_kept(sent) == pytest.approx(1, abs=0.05) and share_kept(exact) < 0.3
    assert torch.equal(sent, again)


def test_with_lora_the_reference_and_the_critic_share_the_frozen_weights():
    ours = adapted("llama", "cpu")[1]
    learner = learner_for(ours, "algo=ppo", "algo.kl_coef=0.1")
    frozen = torch.nn.ParameterList(p for p in ours.parameters() if not p.requires_grad)
    before = flat_weights(frozen)
    kl = [learner.update(SAMPLES, step).metrics["train/kl"] for step in (1, 2)]
    assert kl[0] == 0 < kl[1] and torch.equal(flat_weights(frozen), before)
    for parameter in learner.critic.parameters():
        assert any(parameter is other for other in ours.parameters()) != parameter.requires_grad


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_recomputing_keeps_the_gradient_and_saves_less(device, dtype):
    plain = model_pair("qwen3", device, num_hidden_layers=4)[1]
    frugal, gradients, saved = copy.deepcopy(plain), [], []
    recompute_activations(frugal)
    [batch] = pack(SAMPLES, 999, True, device)

    def count(tensor):
        saved[-1] += tensor.numel()
        return tensor

    for model in (plain, frugal):
        critic = Critic(model, dtype)
        torch.nn.init.ones_(critic.head.weight)
        saved.append(0)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            loss = PolicyNetwork(model, dtype)(batch, 1.0)[0].sum() + critic(batch).sum()
        loss.backward()
        gradients.append(torch.cat([flat_gradient(model), flat_gradient(critic)]))
    assert (
        relative_error(*gradients) < (1e-5 if dtype == "float32" else 1e-2)
        and saved[1] < saved[0] / 4
    )


@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
def test_bfloat16_stays_near_stock_float32(architecture, device):
    stock, ours = model_pair(architecture, device)
    [batch] = pack(SAMPLES, 999, True, device)
    actual, expected = PolicyNetwork(ours, "bfloat16")(batch, 1.0)[0], rows(stock, batch)
    (actual.sum() + expected.sum()).backward()
    assert 1e-4 < relative_error(actual.detach(), expected.detach()) < 0.02
    assert relative_error(flat_gradient(ours), flat_gradient(stock)) < 0.1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_run_with_all_three_trains_and_its_checkpoint_is_a_plain_model(
    tmp_path, warm_model, device, dtype
):
    settings = [
        f"model.dtype={dtype}",
        "model.lora.rank=4",
        "learner.recompute_activations=true",
        "algo=ppo",
    ]
    settings += [
        "algo.kl_coef=0.01",
        "warm_start.steps=2",
        "run.save_every=1",
        "log.token_ids=true",
    ]
    train(
        tmp_path,
        f"model.path={warm_model}",
        f"model.device={device}",
        *settings,
        "rollout.temperature=1.0",
    )
    for row in jsonl(tmp_path / "metrics.jsonl")[1:]:
        assert row["sampler/logprob_max_diff"] < LARGEST_GAP[dtype]
    assert len({weights(tmp_path, step) for step in range(3)}) == 3
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "checkpoints" / "step_1" / "model"
    )
    row = jsonl(tmp_path / "traj" / "2.jsonl")[0]
    expected = stock_logprobs(model, row["input_ids"], row["output_ids"]).tolist()
    assert row["logprobs"] == pytest.approx(expected, abs=LARGEST_GAP[dtype])
