import copy
import random

import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file

from agent_trainer.config.schema import LoraConfig
from agent_trainer.errors import UserError
from agent_trainer.learner.networks import PolicyNetwork
from agent_trainer.learner.packing import pack
from agent_trainer.model import weights
from agent_trainer.model.adapter_files import load_adapter
from agent_trainer.model.loading import load_model, load_tokenizer
from agent_trainer.model.lora import adapter_weights, add_adapter
from agent_trainer.model.tiny import build_tiny
from agent_trainer.model.trial import enable_trees
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.stock import StockEngine
from agent_trainer.store.checksums import check_checksums, write_checksums
from tests.families import FAMILIES
from tests.helpers import complete, small_config
from tests.models import conversations, flat_weights, stock_logprobs, stock_model

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("architecture", "on_trees"),
    [("granite", True), ("mistral", True), ("gemma2", True), ("bloom", False), ("mamba", False)],
)
def test_any_architecture_gives_stock_logprobs_on_trees_or_on_rows(architecture, on_trees):
    stock = stock_model(architecture)
    ours = copy.deepcopy(stock)
    assert (enable_trees(ours, 1024) is None) == on_trees
    for batch in pack(conversations(random.Random(0), 1), 200, on_trees, ours.device):
        expected = [stock_logprobs(stock, s.prompt_ids, s.reply_ids) for s in batch.samples]
        torch.testing.assert_close(
            PolicyNetwork(ours)(batch, 1.0)[0], torch.cat(expected), atol=1e-4, rtol=0
        )


def test_a_window_that_the_context_never_reaches_allows_trees():
    assert enable_trees(stock_model("mistral", sliding_window=64), 64) is None


def test_attention_in_chunks_keeps_to_rows():
    model = stock_model("llama")
    model.config.layer_types = ["chunked_attention", "full_attention"]
    assert enable_trees(model, 64) == "it has chunked_attention layers"


def test_llama_4_loads_with_its_backbone_and_keeps_to_rows(tmp_path):
    stock_model("llama4_text", head_dim=8, intermediate_size_mlp=32).save_pretrained(tmp_path)
    assert enable_trees(load_model(tmp_path, CPU), 64) == "it has chunked_attention layers"


def test_a_layer_that_attends_twice_keeps_to_rows():
    assert "attends several times" in enable_trees(stock_model("diffllama"), 64)


def test_long_rope_gives_a_sequence_the_same_logits_beside_a_longer_one():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.0, 2, 8, 32]}
    shape = {"head_dim": 8, "max_position_embeddings": 64, "original_max_position_embeddings": 16}
    stock = stock_model("phi3", rope_parameters=rope, **shape)
    ids = torch.arange(3, 23)[None]
    for max_tokens, length in ((16, 8), (64, 20)):
        ours = copy.deepcopy(stock)
        assert enable_trees(ours, max_tokens) is None
        expected = stock(ids[:, :length]).logits[:, :8]
        for rows in (ids[:, :8], ids):
            torch.testing.assert_close(ours(rows).logits[:, :8], expected, atol=1e-4, rtol=0)


def test_a_model_that_reads_its_padding_is_sampled_alone(caplog):
    requests = [Request(prompt, 4, 1.0, 0, ()) for prompt in ((5, 9), (3, 4, 5, 6, 7, 8))]
    for model in (stock_model("bloom"), stock_model("rwkv")):
        assert "one at a time" not in caplog.text
        replies = complete(StockEngine(model, small_config().sampler), requests)
        for request, reply in zip(requests, replies, strict=True):
            expected = stock_logprobs(model, request.prompt_ids, reply.ids).detach()
            torch.testing.assert_close(torch.tensor(reply.logprobs), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("architecture", ["mamba", "phimoe"])
def test_an_adapter_leaves_out_routers_and_the_layers_that_peft_refuses(architecture):
    model = stock_model(architecture)
    add_adapter(model, LoraConfig(rank=2, alpha=4), 0)
    model(torch.tensor([[3, 4, 5]]), use_cache=False).logits.square().sum().backward()
    assert any(p.grad.any() for p in adapter_weights(model).values() if p.grad is not None)
    assert not any("router" in name for name in adapter_weights(model))


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ({"init_lora_weights": "pissa"}, "more than a plain LoRA"),
        ({"init_lora_weights": "olora"}, "more than a plain LoRA"),
        ({"alora_invocation_tokens": [10, 11]}, "more than a plain LoRA"),
        ({}, "on other layers than this run would adapt, such as .*down_proj"),
    ],
)
@pytest.mark.filterwarnings("ignore:PiSSA", "ignore:OLoRA")
def test_an_adapter_that_would_load_as_another_model_is_refused(tmp_path, kind, fault):
    stock_model("llama").save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    settings = peft.LoraConfig(r=2, target_modules=["q_proj"], task_type="CAUSAL_LM", **kind)
    peft.get_peft_model(base, settings).save_pretrained(tmp_path / "adapter")
    model = load_model(tmp_path / "adapter", CPU)
    add_adapter(model, LoraConfig(rank=2, alpha=8), 0)
    with pytest.raises(UserError, match=f"{fault}.*merge_and_unload"):
        load_adapter(model, tmp_path / "adapter")


def test_a_checkpoint_that_lacks_a_weight_is_refused(tmp_path):
    model = stock_model("llama")
    model.save_pretrained(tmp_path, state_dict=dict(list(model.state_dict().items())[:-1]))
    with pytest.raises(UserError, match=r"no weights for lm_head\.weight"):
        load_model(tmp_path, CPU)


def test_a_large_model_is_saved_in_several_files(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "FILE_BYTES", 20_000)
    model = stock_model("llama", tie_word_embeddings=True)
    weights.save_model(model, weights.plain_weights(model), tmp_path, writes=True)
    write_checksums(tmp_path)
    check_checksums(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2 and not list(tmp_path.glob("*.crc32"))
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.equal(flat_weights(loaded), flat_weights(model))


def test_a_quantised_checkpoint_is_expanded_or_refused(tmp_path):
    model = FAMILIES["gpt-oss"].build(intermediate_size=32)
    state = model.state_dict()
    for name in [n for n in state if n.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = state.pop(name).shape
        # Each byte holds the code of 1.5 twice, and each block of 32 is scaled by 2 ** -3.
        state[f"{name}_blocks"] = torch.full((experts, outputs, inputs // 32, 16), 0x33).byte()
        state[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 124).byte()
    model.config.quantization_config = {"quant_method": "mxfp4"}
    model.config.save_pretrained(tmp_path)
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    loaded = load_model(tmp_path, CPU)
    assert enable_trees(loaded, 64) is None
    weights.save_model(loaded, weights.plain_weights(loaded), tmp_path / "plain", writes=True)
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain")
    for one in (loaded, again):
        experts = one.model.layers[0].mlp.experts.down_proj
        assert experts.unique().tolist() == [1.5 / 8] and experts.dtype == torch.float32
    model.config.quantization_config = {"quant_method": "gptq", "bits": 4}
    model.config.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="unquantised model"):
        load_model(tmp_path, CPU)


def test_a_missing_or_empty_model_folder_is_a_user_error(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(UserError, match=r"model\.path"):
            load_model(path, CPU)


def test_the_tiny_model_is_an_ordinary_seeded_model_that_encodes_any_text(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        build_tiny(tmp_path / name, ["# _ P\nPLAN: Explore."], small_config().model.tiny, 64, seed)
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    assert (
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "a").config.hidden_size == 32
    )
    tokenizer, text = load_tokenizer(tmp_path / "a"), "données  √ 日本\n\t🙂"
    assert tokenizer.decode(tokenizer.encode(text)) == text
