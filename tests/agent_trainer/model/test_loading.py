import copy
import random

import pytest
import torch
import transformers
from safetensors.torch import save_file

from agent_trainer.errors import UserError
from agent_trainer.learner.networks import PolicyNetwork
from agent_trainer.learner.packing import pack
from agent_trainer.model import weights
from agent_trainer.model.loading import load_model, load_tokenizer
from agent_trainer.model.tiny import build_tiny
from agent_trainer.model.trial import enable_trees
from agent_trainer.store.checksums import check_checksums, write_checksums
from tests.families import FAMILIES
from tests.helpers import small_config
from tests.models import conversations, flat_weights, stock_logprobs, stock_model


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


def test_a_checkpoint_that_lacks_a_weight_is_refused(tmp_path):
    model = stock_model("llama")
    model.save_pretrained(tmp_path, state_dict=dict(list(model.state_dict().items())[:-1]))
    with pytest.raises(UserError, match=r"no weights for lm_head\.weight"):
        load_model(tmp_path, torch.device("cpu"))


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
    loaded = load_model(tmp_path, torch.device("cpu"))
    assert enable_trees(loaded, 64) is None
    weights.save_model(loaded, weights.plain_weights(loaded), tmp_path / "plain", writes=True)
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain")
    for one in (loaded, again):
        experts = one.model.layers[0].mlp.experts.down_proj
        assert experts.unique().tolist() == [1.5 / 8] and experts.dtype == torch.float32
    model.config.quantization_config = {"quant_method": "gptq", "bits": 4}
    model.config.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="unquantised model"):
        load_model(tmp_path, torch.device("cpu"))


def test_a_missing_or_empty_model_folder_is_a_user_error(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(UserError, match=r"model\.path"):
            load_model(path, torch.device("cpu"))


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
