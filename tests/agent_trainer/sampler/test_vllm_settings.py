"""What needs no vLLM. `tests/with_vllm` has the rest."""

import importlib.util

import pytest
import torch

from agent_trainer.cli import main
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.errors import UserError
from agent_trainer.model.weights import chunks
from agent_trainer.sampler.vllm_settings import (
    WORKSPACE_BYTES,
    Launch,
    cache_bytes,
    engine_arguments,
)
from tests.helpers import SMALL, load_config, small_config
from tests.models import stock_model

GPU_PRESETS = ["pomdp_3b", "pomdp_7b", "pomdp_14b", "pomdp_14b_zeroshot", "challenger_code"]


def test_chunks_are_bounded_and_hold_every_tensor_once():
    tensors = {
        f"t{n}": torch.randn(size).bfloat16() for n, size in enumerate([10, 30, 20, 500, 5, 45, 1])
    }
    tensors["tied"] = tensors["t0"]
    parts = list(chunks(iter(tensors.items()), 100))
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
    arguments = engine_arguments(
        WorkerSettings.of(config), Launch(str(tmp_path), True), torch.device("cuda")
    )
    assert (arguments["max_model_len"], arguments["max_num_seqs"]) == (context, replies)
    assert arguments["max_num_batched_tokens"] >= max(context, replies)
    assert arguments["kv_cache_memory_bytes"] > 256 * context  # A token takes 256 bytes.


def test_the_cache_takes_a_share_of_free_memory_unless_its_size_is_given(tmp_path):
    (model := stock_model("llama")).config.save_pretrained(tmp_path)
    needed = 4 * model.num_parameters() + WORKSPACE_BYTES

    def size(free, *overrides):
        settings = WorkerSettings.of(small_config("sampler=vllm", *overrides))
        return cache_bytes(settings, Launch(str(tmp_path), True, free_bytes=free))

    assert [size(needed + spare) for spare in (1e9, 5e10)] == [0.9e9, 4.5e10]
    assert size(needed + 5e10, "sampler.cache_mb=100") == 100 * 2**20
    assert size(None) == 2**33  # On a CPU.
    with pytest.raises(UserError, match="are free"):
        size(needed)


@pytest.mark.parametrize(
    ("command", "installed", "gpu", "backend"),
    [
        ("experiment=base", True, True, "vllm"),
        ("experiment=base", False, True, "native"),
        ("experiment=base", True, False, "native"),
        ("experiment=base mode=check check.device_gb=80", True, False, "vllm"),
        ("experiment=base run.deterministic=true", True, True, "native"),
        ("experiment=base model=tiny", True, True, "native"),
        ("experiment=base model.device=cpu", True, True, "native"),
        ("experiment=pomdp_7b sampler=native", True, True, "native"),
        ("experiment=pomdp_smollm2", True, True, "native"),
        *((f"experiment={name}", True, True, "vllm") for name in GPU_PRESETS),
    ],
)
def test_auto_takes_vllm_where_it_serves(monkeypatch, command, installed, gpu, backend):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda n, *a: (installed or None) if n == "vllm" else find(n, *a),
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    assert load_config(command.split()).sampler.backend == backend


@pytest.mark.skipif(bool(importlib.util.find_spec("vllm")), reason="vLLM is installed")
def test_check_says_that_vllm_is_missing(capsys):
    assert main([*SMALL, "sampler=vllm", "mode=check"]) == 1
    assert "make setup-gpu" in capsys.readouterr().err


def test_vllm_drafts_only_if_asked_and_only_on_a_gpu(tmp_path):
    stock_model("llama").save_pretrained(tmp_path)

    def drafts(device, *overrides):
        settings = WorkerSettings.of(small_config("sampler=vllm", *overrides))
        arguments = engine_arguments(settings, Launch(str(tmp_path), False), torch.device(device))
        return arguments.get("speculative_config")

    assert drafts("cuda") is drafts("cpu") is None
    assert drafts("cuda", "sampler.draft_tokens=4")["num_speculative_tokens"] == 4
    with pytest.raises(UserError, match="drafts give wrong log-probs"):
        drafts("cpu", "sampler.draft_tokens=4")
