"""What needs no vLLM. `tests/with_vllm` has the rest."""

import importlib.util

import pytest
import torch

from agent_trainer.cli import main
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.sampler.transfer import chunks
from agent_trainer.sampler.vllm_engine import engine_arguments
from tests.helpers import SMALL, small_config
from tests.models import stock_model


def test_chunks_are_bounded_and_hold_every_tensor_once():
    tensors = {f"t{n}": torch.randn(size) for n, size in enumerate([10, 30, 20, 500, 5, 45, 1])}
    tensors["tied"] = tensors["t0"]
    parts = list(chunks(iter(tensors.items()), torch.bfloat16, 100))
    assert [list(part) for part in parts] == [
        ["t0", "t1"],
        ["t2"],
        ["t3"],
        ["t4", "t5"],
        ["t6", "tied"],
    ]
    assert all(torch.equal(t, tensors[name].bfloat16()) for p in parts for name, t in p.items())


@pytest.mark.parametrize(("context", "replies"), [(64, 512), (30_000, 2)])
def test_no_setting_of_ours_makes_the_engines_limits_conflict(tmp_path, context, replies):
    stock_model("llama").config.save_pretrained(tmp_path)
    limits = [f"rollout.max_context_tokens={context}", f"sampler.max_batch_replies={replies}"]
    config = small_config("sampler=vllm", "sampler.cache_mb=0.01", *limits)
    arguments = engine_arguments(WorkerSettings.of(config), str(tmp_path), torch.device("cuda"))
    assert (arguments["max_model_len"], arguments["max_num_seqs"]) == (context, replies)
    assert arguments["max_num_batched_tokens"] >= max(context, replies)
    assert arguments["kv_cache_memory_bytes"] > 256 * context  # A token takes 256 bytes.


@pytest.mark.skipif(bool(importlib.util.find_spec("vllm")), reason="vLLM is installed")
def test_check_says_that_vllm_is_missing(capsys):
    assert main([*SMALL, "sampler=vllm", "mode=check"]) == 1
    assert "make setup-gpu" in capsys.readouterr().err
