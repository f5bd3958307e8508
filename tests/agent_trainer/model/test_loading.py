import copy
import random

import pytest
import torch
import transformers

from agent_trainer.errors import UserError
from agent_trainer.learner.networks import Policy
from agent_trainer.learner.packing import pack
from agent_trainer.model.loading import enable_trees, load_model, load_tokenizer
from agent_trainer.model.tiny import build_tiny
from tests.helpers import small_config
from tests.models import conversations, stock_logprobs, stock_model


@pytest.mark.parametrize(
    ("architecture", "on_trees"),
    [("granite", True), ("mistral", False), ("gemma2", False), ("bloom", False), ("mamba", False)],
)
def test_any_architecture_gives_stock_logprobs_on_trees_or_on_rows(architecture, on_trees):
    stock = stock_model(architecture)
    ours = copy.deepcopy(stock)
    assert (enable_trees(ours, 1024) is None) == on_trees
    for batch in pack(conversations(random.Random(0), 1), 200, on_trees, ours.device):
        expected = [stock_logprobs(stock, s.prompt_ids, s.reply_ids) for s in batch.samples]
        torch.testing.assert_close(
            Policy(ours)(batch, 1.0)[0], torch.cat(expected), atol=1e-4, rtol=0
        )


def test_a_window_that_the_context_never_reaches_allows_trees():
    assert enable_trees(stock_model("mistral", sliding_window=64), 64) is None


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
