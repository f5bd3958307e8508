"""Every family on trees, against stock transformers and stock peft on plain rows.

`UPDATE_DOCS=1 pytest` on this file writes the manual's table from the results.
"""

import functools
import os
import random
import re
from dataclasses import dataclass

import peft
import pytest
import torch
import transformers

from agent_trainer.config.schema import LoraConfig
from agent_trainer.learner.networks import Critic, PolicyNetwork, recompute_activations
from agent_trainer.learner.objective import per_token
from agent_trainer.learner.packing import pack
from agent_trainer.model import recurrence
from agent_trainer.model.adapter_files import load_merged, whole_adapter, write_adapter
from agent_trainer.model.experts import experts_of, follow_autocast
from agent_trainer.model.loading import load_model
from agent_trainer.model.lora import adapter_weights, add_adapter
from agent_trainer.model.trial import enable_trees
from agent_trainer.model.weights import frozen_weights, plain_weights, save_model
from agent_trainer.sampler import decoding, prefill
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.native import NativeEngine
from tests.families import FAMILIES, WINDOW
from tests.helpers import ROOT, complete, small_config
from tests.models import conversations, count_tokens, relative_error, stock_logprobs

pytestmark = pytest.mark.slow

SAMPLES = conversations(random.Random(3), history=1, episodes=4)
TOLERANCE = 1e-4
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def folder_of(name):
        FAMILIES[name].build().save_pretrained(folder := tmp_path_factory.mktemp("family"))
        return folder

    return folder_of


def on_trees(folder, device=CPU, dtype="float32", rank=0):
    model = load_model(folder, device, dtype)
    assert enable_trees(model, 1024) is None
    if rank:
        add_adapter(model, LoraConfig(rank=rank, alpha=6), seed=0)
        torch.manual_seed(1)
        for name, parameter in adapter_weights(model).items():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.05)
    return model


def export(model, folder):
    save_model(model, frozen_weights(model), folder / "base", writes=True)
    tensors, base = dict(whole_adapter(model)), str(folder / "base")
    write_adapter(tensors, model.adapter_settings, folder / "adapter", base)
    return folder / "adapter"


def gradients(network):
    """By names that are the same with and without the wrapper of a tower."""
    found = {
        name.replace("language_model.", ""): parameter.grad
        for name, parameter in network.named_parameters()
        if parameter.grad is not None and parameter.grad.any()
    }
    network.zero_grad()
    return found


def gradient_error(ours, stock):
    assert ours.keys() == stock.keys()
    return relative_error(*(torch.cat([g[name].flatten() for name in ours]) for g in (ours, stock)))


@dataclass
class Comparison:
    errors: list[float]  # Of log-probs, values, and the gradients of both.
    computed: int
    adapted_experts: bool


@pytest.fixture(scope="module")
def compared(saved, tmp_path_factory):
    @functools.cache
    def compare(name, rank, device):
        ours = on_trees(saved(name), device, rank=rank)
        stock = FAMILIES[name].load_stock(saved(name))
        if rank:
            adapter = export(ours, tmp_path_factory.mktemp("export"))
            base = transformers.AutoModelForCausalLM.from_pretrained(
                adapter.with_name("base"), attn_implementation="eager"
            )
            stock = peft.PeftModel.from_pretrained(
                base, adapter, is_trainable=True
            ).get_base_model()
        stock = stock.to(device).eval()
        recompute_activations(ours)
        critic, counts = Critic(ours), count_tokens(ours)
        torch.nn.init.normal_(critic.head.weight)
        [batch] = pack(SAMPLES, 9999, True, device)
        scales = per_token(batch, [sample.advantages for sample in batch.samples])
        actual = [PolicyNetwork(ours)(batch, 1.0)[0], critic(batch)]

        def value(sample):
            ids = torch.tensor([sample.prompt_ids + sample.reply_ids], device=device)
            hidden = stock.base_model(input_ids=ids).last_hidden_state
            return critic.head(hidden[0, len(sample.prompt_ids) - 1 : -1])[:, 0]

        logprobs = [stock_logprobs(stock, s.prompt_ids, s.reply_ids) for s in batch.samples]
        expected = [torch.cat(logprobs), torch.cat(list(map(value, batch.samples)))]
        errors, pairs = [], [(ours, stock), (critic.backbone, stock.base_model)]
        for mine, theirs, networks in zip(actual, expected, pairs, strict=True):
            ((mine + theirs) * scales).sum().backward()
            errors.append(relative_error(mine.detach(), theirs.detach()))
            errors.append(gradient_error(*map(gradients, networks)))
        adapted = any(".experts." in name for name in adapter_weights(ours))
        assert adapted == bool(rank and experts_of(ours))
        return Comparison(errors, sum(counts), adapted)

    return compare


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("name", FAMILIES)
def test_trees_match_stock_rows_and_compute_each_token_once(compared, name, rank, device):
    sequences = [sample.prompt_ids + sample.reply_ids[:-1] for sample in SAMPLES]
    unique = {ids[:end] for ids in sequences for end in range(1, len(ids) + 1)}
    found = compared(name, rank, device)
    assert min(map(len, sequences)) > 3 * WINDOW
    assert max(found.errors) < TOLERANCE and found.computed == len(unique)


def test_the_manuals_table_is_what_was_found(compared):
    lines = [
        "| Family | Layers | Vision tower | Trees match rows | LoRA adapts |",
        "|---" * 5 + "|",
    ]
    for name, family in FAMILIES.items():
        full, lora = (compared(name, rank, CPU) for rank in (0, 2))
        matches = "Yes" if max(full.errors + lora.errors) < TOLERANCE else "No"
        adapts = "Linear layers and experts" if lora.adapted_experts else "Linear layers"
        tower = "Left out" if family.tower else "None"
        lines.append(f"| {name} | {family.layers} | {tower} | {matches} | {adapts} |")
    page, table = ROOT / "docs" / "models.md", "\n".join(lines) + "\n"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(re.sub(r"\| Family \|.*\n(\|.*\n)*", table, page.read_text(), count=1))
    assert table in page.read_text()


@pytest.mark.parametrize("cache_mb", [0.001, 64])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_sampler_gives_stock_logprobs(saved, monkeypatch, name, cache_mb, device):
    """Prompts arrive while others decode, cross prefill passes, and go on from earlier replies."""
    monkeypatch.setattr(prefill, "PREFILL_TOKENS", 16)
    monkeypatch.setattr(decoding, "_SPARE_COLUMNS", 5)
    monkeypatch.setattr(decoding, "_LEAST_SHARED", 2)
    stock = FAMILIES[name].load_stock(saved(name)).to(device)
    limits = small_config(f"sampler.cache_mb={cache_mb}", "sampler.max_batch_replies=5").sampler
    engine, rng = NativeEngine(on_trees(saved(name), device), limits), random.Random(0)
    prompts = [(7,), *(sample.prompt_ids for sample in SAMPLES[:3])] * 2
    for _ in range(2):
        requests = [Request(p, rng.randint(1, 12), 0.7, n, (2,)) for n, p in enumerate(prompts)]
        replies = complete(engine, requests)
        for prompt, reply in zip(prompts, replies, strict=True):
            expected = stock_logprobs(stock, prompt, reply.ids, 0.7).tolist()
            assert reply.logprobs == pytest.approx(expected, abs=5e-4)
        prompts = [(*p, *reply.ids, 5, 6) for p, reply in zip(prompts, replies, strict=True)]


@pytest.mark.parametrize("name", ["Gemma 3", "Qwen3.5", "LFM2"])
def test_the_sampler_computes_shared_prefixes_and_earlier_turns_once(saved, name):
    model = on_trees(saved(name))
    engine = NativeEngine(model, small_config("sampler.draft_tokens=0").sampler)
    counts = count_tokens(model)
    prompts = [(*range(20), n, n) for n in range(4)]
    replies = complete(engine, [Request(prompt, 5, 1.0, 0, ()) for prompt in prompts])
    assert sum(counts) == 20 + 4 * (2 + 4)
    counts.clear()
    longer = [(*p, *reply.ids, 1, 2, 3) for p, reply in zip(prompts, replies, strict=True)]
    complete(engine, [Request(prompt, 5, 1.0, 0, ()) for prompt in [*longer, (*range(20), 9, 9)]])
    assert sum(counts) == 4 * (1 + 3 + 4) + 2 + 4


@pytest.mark.parametrize("name", ["Gemma 2", "gpt-oss", "Qwen3-Next"])
@torch.no_grad()
def test_padded_rows_keep_caps_sinks_and_states(saved, name):
    stock, policy = FAMILIES[name].load_stock(saved(name)), PolicyNetwork(on_trees(saved(name)))
    for batch in pack(SAMPLES, 200, False, CPU):
        expected = [stock_logprobs(stock, s.prompt_ids, s.reply_ids) for s in batch.samples]
        assert relative_error(policy(batch, 1.0)[0], torch.cat(expected)) < TOLERANCE


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("name", FAMILIES)
def test_bfloat16_trains_and_samples_near_float32(saved, name, rank, device):
    [batch] = pack(SAMPLES, 9999, True, device)
    expected = PolicyNetwork(on_trees(saved(name), device, rank=rank))(batch, 1.0)[0].detach()
    model = on_trees(saved(name), device, "bfloat16" if rank else "float32", rank)
    follow_autocast(model)
    actual = PolicyNetwork(model, "bfloat16")(batch, 1.0)[0]
    actual.sum().backward()
    assert 1e-4 < (actual.detach() - expected).abs().median() < 0.1
    for parameter in model.parameters():
        assert parameter.dtype == (torch.float32 if parameter.requires_grad else torch.bfloat16)
        assert parameter.grad is None or parameter.grad.isfinite().all()
    with torch.autocast(device.type, torch.bfloat16):
        requests = [Request(sample.prompt_ids, 4, 1.0, 0, ()) for sample in SAMPLES[:3]]
        assert complete(NativeEngine(model, small_config().sampler), requests)


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_a_saved_model_and_a_merged_adapter_are_stock_text_models(saved, tmp_path, name):
    ours, sample = on_trees(saved(name), rank=2), SAMPLES[-1]
    expected = PolicyNetwork(ours)(next(pack([sample], 999, True, CPU)), 1.0)[0]
    save_model(ours, plain_weights(ours), tmp_path / "model", writes=True)
    whole, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "model", attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values())
    merged = load_merged(export(ours, tmp_path), CPU)
    merged.set_attn_implementation("eager")
    for model in (whole, merged):
        actual = stock_logprobs(model, sample.prompt_ids, sample.reply_ids)
        assert relative_error(actual, expected) < TOLERANCE


def test_a_lone_token_can_be_kept_from_a_kernel_with_no_backward_pass(saved, monkeypatch):
    model, lengths = on_trees(saved("Qwen3.5")), []
    mixer = model.model.layers[0].linear_attn
    mixer.out_proj.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    [batch] = pack(conversations(random.Random(0), 0, episodes=9), 9999, True, CPU)
    expected = PolicyNetwork(model)(batch, 1.0)[0].detach()
    assert min(lengths) == 1
    lengths.clear()
    monkeypatch.setattr(recurrence, "_LONE_TOKENS_HAVE_NO_GRADIENT", True)
    assert relative_error(PolicyNetwork(model)(batch, 1.0)[0].detach(), expected) < 1e-5
    assert min(lengths) > 1


@pytest.mark.parametrize("name", ["Mistral", "Qwen3.5"])
def test_the_trial_notices_a_window_or_a_state_that_is_not_followed(saved, monkeypatch, name):
    monkeypatch.setattr(recurrence.CarriedState, "has_previous_state", lambda *_, **__: False)
    monkeypatch.setattr(
        "agent_trainer.model.scores.Scoring.window", property(lambda _: None, lambda *_: None)
    )
    assert "other results" in enable_trees(load_model(saved(name), CPU), 1024)
