import os
import shutil
import subprocess

import pytest
import torch
import transformers

from agent_trainer.commands import run
from agent_trainer.commands.memory import estimate_bytes, evaluation_bytes
from agent_trainer.model.loading import load_tokenizer
from tests.helpers import MAIN, ROOT, jsonl, load_config, small_config

SHAPE_3B = transformers.Qwen2Config(
    vocab_size=151_936,
    hidden_size=2048,
    intermediate_size=11_008,
    num_hidden_layers=36,
    num_attention_heads=16,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)


def test_the_estimate_counts_each_copy_of_the_weights():
    def gigabytes(*overrides):
        parts = estimate_bytes(load_config(["experiment=pomdp_3b", *overrides]), SHAPE_3B)
        return parts["weights"] / 1e9, parts["optimizer"] / 1e9

    assert gigabytes() == pytest.approx((12.34, 0.12), abs=0.01)  # 3.09B weights, 15M trained.
    assert gigabytes("model.lora.rank=0") == pytest.approx((2 * 12.34, 2 * 12.34), abs=0.02)
    sharded = gigabytes("model.lora.rank=0", "cluster.learners=8")
    assert sharded == pytest.approx((2 * 12.34 / 8, 2 * 12.34 / 8), abs=0.01)


def test_the_estimate_counts_the_samplers_own_copy():
    def parts(*overrides):
        settings = ["experiment=pomdp_3b", "cluster.learners=2", "learner.micro_batch_tokens=1"]
        return estimate_bytes(load_config([*settings, *overrides]), SHAPE_3B)

    assert parts()["sampler's weights"] == pytest.approx(6.17e9, rel=0.01)
    spread = parts("sampler=vllm", "sampler.tensor_parallel=2")
    assert spread["sampling"] == pytest.approx(6.17e9 / 2 + 2**33, rel=0.01)
    alone = evaluation_bytes(load_config(["experiment=pomdp_3b", "sampler=vllm"]), SHAPE_3B)
    assert alone == pytest.approx(6.17e9 + 2**33 + 2**30, rel=0.01)


@pytest.mark.usefixtures("smollm2_tokenizer")
def test_a_fetched_model_loads_offline(tmp_path, request):
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    variables = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache")}
    command = [*MAIN, "experiment=pomdp_smollm2", "cluster=inline", f"run.dir={tmp_path / 'run'}"]
    subprocess.run([*command, "mode=check", "check.fetch_model=true"], env=variables, check=True)
    assert [path.name for path in tmp_path.rglob("*.safetensors")] == ["model.safetensors"]
    brief = ["eval.episodes=1", "rollout.max_turns=1", "rollout.max_reply_tokens=1"]
    subprocess.run([*command, "mode=eval", *brief], env=variables | {"HF_HUB_OFFLINE": "1"})
    assert jsonl(tmp_path / "run" / "eval" / "0.jsonl")


def test_check_warns_when_the_run_will_not_fit(capsys):
    run(small_config("mode=check", "check.episodes=0"))
    assert not capsys.readouterr().err
    run(small_config("mode=check", "check.device_gb=1"))
    assert "has only 1 GB" in capsys.readouterr().err


@pytest.mark.gpu
def test_two_steps_of_the_3b_recipe_fit_the_estimate(tmp_path, warm_model, request, capsys):
    """Random weights never stop, so every reply has 256 tokens. Three turns stand in for 30."""
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(SHAPE_3B, dtype=torch.bfloat16)
    for part in (model, load_tokenizer(warm_model)):
        part.save_pretrained(tmp_path / "model")
    del model, part
    torch.cuda.reset_peak_memory_stats()
    settings = [
        "experiment=pomdp_3b",
        "cluster=inline",
        "run.steps=2",
        "run.eval_every=0",
        "rollout.max_turns=3",
    ]
    settings += [
        f"env.id={ROOT / 'tests' / 'toy_envs.py'}:WordySokoban",
        f"model.path={tmp_path / 'model'}",
    ]
    config = load_config([*settings, f"run.dir={tmp_path / 'run'}"])
    steps = jsonl(run(config) / "metrics.jsonl")[1:]
    estimate = sum(estimate_bytes(config, SHAPE_3B).values()) / 1e9
    with capsys.disabled():
        for row in steps:
            print({k: v for k, v in row.items() if not k.startswith("train/")}, f"{estimate=:.1f}")
    assert all(row["train/grad_norm"] > 0 and row["sampler/logprob_max_diff"] < 1 for row in steps)
    assert estimate == pytest.approx(steps[-1]["memory/gpu_peak_gb"], rel=0.35)
