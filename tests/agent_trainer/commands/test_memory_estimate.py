import os
import shutil
import subprocess

import pytest
import torch
import transformers

from agent_trainer.cluster.memory import estimate_bytes, evaluation_bytes
from agent_trainer.commands import run
from agent_trainer.model.loading import load_model, load_model_config, load_tokenizer
from agent_trainer.model.lora import adapter_weights, add_adapter
from agent_trainer.sampler.vllm_settings import WORKSPACE_BYTES
from tests.families import FAMILIES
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

    assert gigabytes() == pytest.approx((6.23, 0.12), abs=0.01)  # 3.09B weights, 15M trained.
    assert gigabytes("model.lora.rank=0") == pytest.approx((1.5 * 12.34, 2 * 12.34), abs=0.02)
    sharded = gigabytes("model.lora.rank=0", "cluster.learners=8")
    assert sharded == pytest.approx((1.5 * 12.34 / 8, 2 * 12.34 / 8), abs=0.01)


def test_the_estimate_counts_the_samplers_own_copy():
    def parts(*overrides):
        settings = ["experiment=pomdp_3b", "cluster.learners=2", "learner.micro_batch_tokens=1"]
        return estimate_bytes(load_config([*settings, *overrides]), SHAPE_3B)

    assert parts()["sampler's weights"] == pytest.approx(6.17e9, rel=0.01)
    spread = parts("sampler=vllm", "sampler.tensor_parallel=2", "sampler.cache_mb=8192")
    assert spread["sampling"] == pytest.approx(6.17e9 / 2 + 2**33 + WORKSPACE_BYTES, rel=0.01)
    alone = evaluation_bytes(load_config(["experiment=pomdp_3b", "sampler=vllm"]), SHAPE_3B)
    assert alone == pytest.approx(6.17e9 + 4608 * 36_864 + WORKSPACE_BYTES + 2**30, rel=0.01)


@pytest.mark.parametrize("sampler", ["vllm", "native"])
@pytest.mark.parametrize(
    ("preset", "sizes", "weights", "limit"),
    [
        ("pomdp_7b", (3584, 18_944, 28, 28, 4), 15.2, 45),
        ("pomdp_14b", (5120, 13_824, 48, 40, 8), 29.5, 75),
    ],
)
def test_lora_on_one_gpu_fits(preset, sizes, weights, limit, sampler):
    names = (
        "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    )
    shape = transformers.Qwen2Config(
        vocab_size=152_064, **dict(zip(names.split(), sizes, strict=True))
    )
    fewer = ["sampler.max_batch_replies=64"] if sampler == "native" else []
    parts = estimate_bytes(
        load_config([f"experiment={preset}", f"sampler={sampler}", *fewer]), shape
    )
    print(preset, sampler, sum(parts.values()) / 1e9)
    assert parts["weights"] / 1e9 == pytest.approx(weights, rel=0.01)
    assert sum(parts.values()) / 1e9 < limit


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_has_an_estimate_that_counts_its_adapter(tmp_path, name):
    FAMILIES[name].build().save_pretrained(tmp_path)
    model, config = load_model(tmp_path, torch.device("cpu")), small_config("model.lora.rank=2")
    add_adapter(model, config.model.lora, 0)
    parts = estimate_bytes(config, load_model_config(tmp_path))
    trained = sum(parameter.numel() for parameter in adapter_weights(model).values())
    assert parts["optimizer"] == pytest.approx(8 * trained, rel=0.06)  # Routers get no adapter.


@pytest.mark.slow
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


def test_only_the_episodes_that_run_at_once_count_towards_sampling():
    def needed(*overrides):
        config = load_config(["experiment=pomdp_3b", "sampler=native", *overrides])
        return evaluation_bytes(config, SHAPE_3B)

    few_at_once = needed("rollout.max_concurrent_episodes=4")
    assert few_at_once == needed("sampler.max_batch_replies=4") < needed()
