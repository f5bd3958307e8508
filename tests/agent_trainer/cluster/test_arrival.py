"""Whether weights reached a sampler, and whether it computes what the learner does."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from agent_trainer.cluster.worker import Worker
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.errors import UserError
from agent_trainer.model.loading import load_model
from agent_trainer.model.precision import GAP_TOLERANCE, logprob_gap
from agent_trainer.model.weights import as_published, checksum, plain_weights
from agent_trainer.trajectory import Sample
from tests.families import FAMILIES
from tests.helpers import SMOLLM2, jsonl, load_config, run, small_config
from tests.models import stock_model


def pair(folder, *overrides):
    stock_model("llama", tie_word_embeddings=True).save_pretrained(folder / "model")
    settings = WorkerSettings.of(small_config("cluster=ray", "cluster.samplers=1", *overrides))
    learner, sampler = Worker("cpu"), Worker("cpu")
    learner.load(settings, str(folder / "model"))
    sampler.load(settings, str(folder / "model"), samples_only=True)
    return learner, sampler


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("rank", [0, 2])
def test_stale_weights_and_a_stale_adapter_are_caught_after_the_smallest_step(
    tmp_path, rank, dtype
):
    learner, sampler = pair(tmp_path, f"model.lora.rank={rank}", f"model.dtype={dtype}")
    sampler.receive(0, tmp_path / "0", learner.export(tmp_path / "0"))
    learner.imitate([Sample("", 0, (1, 2), (3, 4))], lr=1e-6)
    sums = learner.export(tmp_path / "1")
    assert all(("lora_" in name) == bool(rank) for name in sums)
    with pytest.raises(UserError, match="version 1 did not reach the sampler"):
        sampler.receive(1, tmp_path / "0", sums)
    sampler.receive(1, tmp_path / "1", sums)


def test_a_tied_head_that_was_not_sent_is_caught(tmp_path):
    learner, sampler = pair(tmp_path)
    sums = learner.export(tmp_path / "0")
    del sums["lm_head.weight"]
    with pytest.raises(UserError, match=r"such as lm_head\.weight"):
        sampler.receive(0, tmp_path / "0", sums)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_checksum_follows_every_bit_and_not_the_layout_in_memory(dtype):
    tensor = torch.randn(3, 5).to(dtype)
    assert checksum(tensor) == checksum(tensor.T.contiguous().T)
    assert checksum(tensor[1:]) == checksum(tensor[1:].clone())
    for index in range(tensor.nbytes):
        changed = tensor.clone()
        changed.view(torch.uint8).flatten()[index] ^= 1
        assert checksum(changed) != checksum(tensor)


@pytest.mark.parametrize("tokens", [64, 4000, 340_000])
def test_the_gap_passes_rounding_with_outliers_at_any_size_and_not_a_wrong_model(tokens):
    rng = np.random.default_rng(0)
    healthy = np.where(rng.random(tokens) < 0.02, 5.0, rng.laplace(0, 0.04, tokens))
    assert logprob_gap(healthy, 1.0) < GAP_TOLERANCE["bfloat16"] / 2
    assert logprob_gap(healthy * 10, 0.1) == pytest.approx(logprob_gap(healthy, 1.0))
    assert logprob_gap(rng.normal(0, 0.5, tokens), 1.0) > GAP_TOLERANCE["bfloat16"]


@pytest.mark.parametrize("name", ["Mixtral", "GLM-4.7-Flash", "Qwen3-MoE", "gpt-oss"])
def test_vllm_is_sent_the_checkpoints_own_names_and_unrounded_biases(tmp_path, name):
    FAMILIES[name].build().save_pretrained(tmp_path)
    stored, model = (
        load_file(tmp_path / "model.safetensors"),
        load_model(tmp_path, torch.device("cpu")),
    )
    sent = dict(as_published(model, plain_weights(model, "bfloat16")))
    assert sent.keys() == stored.keys()
    for key, tensor in stored.items():
        assert torch.equal(sent[key], tensor.bfloat16() if tensor.ndim > 1 else tensor)


@pytest.mark.slow
@pytest.mark.usefixtures("smollm2_tokenizer")
def test_smollm2_trains_in_bfloat16_with_a_sampler_of_its_own(tmp_path, request):
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    settings = "experiment=pomdp_smollm2 model.dtype=bfloat16 cluster.samplers=1 model.lora.rank=8"
    brief = "env.prompt=brief warm_start.steps=0 run.steps=1 run.eval_every=0 log.report=false"
    short = "rollout.max_turns=1 rollout.max_reply_tokens=8 model.lora.adapter_only=true"
    run(load_config([*f"{settings} {brief} {short}".split(), f"run.dir={tmp_path}"]))
    assert 0 < jsonl(tmp_path / "metrics.jsonl")[1]["sampler/logprob_gap"] < 0.1
    checkpoint = tmp_path / "checkpoints" / "step_1"
    assert sum(path.stat().st_size for path in checkpoint.rglob("*")) < 4 * 134e6 / 10
    assert SMOLLM2 in (checkpoint / "adapter" / "adapter_config.json").read_text()
