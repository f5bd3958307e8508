"""Real training through real vLLM. `make test-vllm` builds an environment that has it."""

import importlib.util
import json
import re
import subprocess
from contextlib import closing

import psutil
import pytest
import torch

import agent_trainer as at
from agent_trainer.cluster.worker import Worker
from agent_trainer.commands import run
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.errors import UserError
from agent_trainer.model.loading import load_model
from agent_trainer.model.precision import GAP_TOLERANCE
from agent_trainer.sampler import transfer
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.vllm_engine import VllmEngine
from tests.families import FAMILIES
from tests.helpers import (
    MAIN,
    ROWS,
    SMOLLM2,
    complete,
    jsonl,
    small_config,
    toy_config,
    toy_settings,
    weights,
)
from tests.models import stock_logprobs, stock_model
from tests.processes import addresses, is_loopback, survivors, wait_for_file
from tests.scripted import byte_tokenizer

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="see make test-vllm")

VLLM = ["sampler=vllm", "sampler.cache_mb=128", "run.deterministic=false"]
SHORT = [
    "rollout.groups_per_step=1",
    "rollout.max_turns=2",
    "rollout.max_reply_tokens=8",
    "rollout.max_context_tokens=256",
    "rollout.temperature=0.7",
    "optim.name=adamw",
    "run.steps=3",
]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Heads as wide as vLLM's kernels want, and generation settings that must be ignored."""
    folder = tmp_path_factory.mktemp("small")
    shape = {"hidden_size": 256, "head_dim": 64, "initializer_range": 0.08}
    model = stock_model("qwen2", vocab_size=264, **shape)
    model.generation_config.update(do_sample=True, top_k=2, repetition_penalty=5.0)
    for part in (model, byte_tokenizer()):
        part.save_pretrained(folder)
    return folder


def gaps(folder, *overrides, kind="max_diff"):
    """Trains, and returns each step's gap between the sampler and the learner."""
    run(toy_config("Lottery", *VLLM, *SHORT, f"run.dir={folder}", *overrides))
    rows = jsonl(folder / "metrics.jsonl")[1:]
    assert all(row["train/grad_norm"] > 0 for row in rows)
    return [row[f"sampler/logprob_{kind}"] for row in rows]


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-4), ("bfloat16", 0.1)])
@pytest.mark.parametrize("rank", [0, 8])
def test_smollm2_agrees_after_every_sync(tmp_path, monkeypatch, rank, dtype, limit):
    send, names = VllmEngine._send, set()

    def watched(engine, tensors):
        names.update(held := send(engine, tensors))
        return held

    monkeypatch.setattr(VllmEngine, "_send", watched)
    settings = [f"model.path={SMOLLM2}", f"model.lora.rank={rank}", f"model.dtype={dtype}"]
    rate = f"optim.lr={5e-4 if rank else 5e-5}"
    found = gaps(tmp_path, *settings, rate, "model.lora.adapter_only=true", kind="gap")
    print(f"{rank=} {dtype=}", found)
    assert max(found) < limit < GAP_TOLERANCE[dtype]
    assert {"lora_" in name for name in names} == {bool(rank)}


@pytest.mark.parametrize("rank", [0, 8])
def test_stale_weights_and_a_stale_adapter_stop_the_run(tmp_path, small, monkeypatch, rank):
    send, first = VllmEngine._send, []

    def send_the_first_again(engine, tensors):
        tensors = [(name, tensor.clone()) for name, tensor in tensors]
        first[:] = first or tensors
        return send(engine, iter(first))

    monkeypatch.setattr(VllmEngine, "_send", send_the_first_again)
    with pytest.raises(UserError, match="version 1 did not reach"):
        gaps(tmp_path, f"model.path={small}", f"model.lora.rank={rank}", "optim.lr=1e-6")


WIDE = {"vocab_size": 264, "hidden_size": 256, "head_dim": 64, "initializer_range": 0.05}
WIDE |= {"conv_dim": 256, "block_dim": 256, "intermediate_size": 128, "moe_intermediate_size": 128}
WIDE |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}


@pytest.mark.parametrize(
    ("name", "rank", "dtype"),
    [
        ("Mixtral", 0, "float32"),
        ("Qwen3-MoE", 8, "float32"),
        ("Qwen3-Next", 0, "bfloat16"),
        ("LFM2", 8, "bfloat16"),
        ("Gemma 3", 8, "float32"),
        ("Gemma 2", 0, "float32"),
        ("gpt-oss", 0, "bfloat16"),
    ],
)
def test_experts_recurrent_layers_and_towers_train(tmp_path, name, rank, dtype):
    for part in (FAMILIES[name].build(**WIDE), byte_tokenizer()):
        part.save_pretrained(tmp_path / "model")
    settings = [f"model.path={tmp_path / 'model'}", f"model.lora.rank={rank}", "optim.lr=3e-3"]
    found = gaps(tmp_path / "run", *settings, f"model.dtype={dtype}", kind="gap")
    print(name, found)
    assert max(found) < GAP_TOLERANCE[dtype] / 4


def test_a_full_cache_is_a_metric_and_a_warning(tmp_path, small, capsys):
    lengthy = ["rollout.max_reply_tokens=130", "rollout.max_turns=1", "run.steps=1"]
    crowd = ["sampler.cache_mb=0.001", "rollout.episodes_per_group=16"]
    assert max(gaps(tmp_path, f"model.path={small}", *lengthy, *crowd)) < 1e-3
    assert jsonl(tmp_path / "metrics.jsonl")[1]["sampler/preemptions"] > 0
    assert "cache was full" in capsys.readouterr().err


@pytest.mark.parametrize("span", [1, 2])
def test_two_learners_feed_two_engines_or_one_across_both(tmp_path, small, span):
    settings = ["cluster=ray", "cluster.learners=2", f"sampler.tensor_parallel={span}"]
    assert max(gaps(tmp_path, f"model.path={small}", "algo=ppo", *settings)) < 1e-3


def test_replies_limits_and_the_cache_across_a_sync_in_many_chunks(small, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 50_000)
    prompt = tuple(range(200)) + tuple(range(48))  # Longer than a block of vLLM's cache.
    requests = [
        Request(prompt, 8, t, seed, tuple(range(30))) for t in (0, 1.5) for seed in range(9)
    ]
    with closing(Worker("cpu")) as worker:
        worker.load(
            WorkerSettings.of(small_config(*VLLM, *SHORT, "sampler.cache_mb=0.001")), str(small)
        )
        stock = load_model(small, torch.device("cpu"))
        for version in (0, 1):
            worker.publish(version)
            replies = complete(worker, requests)
            for request, reply in zip(requests, replies, strict=True):
                expected = stock_logprobs(stock, prompt, reply.ids, request.temperature or 1)
                assert reply.logprobs == pytest.approx(expected.tolist(), abs=1e-3)
                assert set(reply.versions) == {version} and min(reply.ids[:-1], default=30) >= 30
                assert (reply.finish_reason == "stop") == (reply.ids[-1] < 30)
                assert reply.finish_reason == "stop" or len(reply.ids) == 8
            assert {reply.finish_reason for reply in replies} == {"stop", "length"}
            assert len({reply.ids[0] for reply in replies}) > 3  # The model's top_k is 2.
            stock = stock_model("qwen2", vocab_size=264, hidden_size=256, head_dim=64)
            worker._model.load_state_dict(stock.state_dict())


@pytest.mark.parametrize(
    ("name", "factor", "message"),
    [
        ("model.norm.weight", 2, "such as model.norm.weight"),
        ("model.norm.weight", None, "no weights for model.norm.weight"),
        ("lm_head.weight", None, "lm_head.weight"),
    ],
)
def test_a_bad_first_sync_stops_the_run(tmp_path, monkeypatch, name, factor, message):
    send = VllmEngine._send
    tied = stock_model("qwen2", tie_word_embeddings=True, **WIDE)
    for part in (tied, byte_tokenizer()):
        part.save_pretrained(tmp_path / "model")

    def spoil(engine, tensors):
        state = dict(tensors)
        tensor = state.pop(name)
        return send(engine, iter((state | ({name: factor * tensor} if factor else {})).items()))

    monkeypatch.setattr(VllmEngine, "_send", spoil)
    with pytest.raises(UserError, match=re.escape(message)):
        gaps(tmp_path / "run", f"model.path={tmp_path / 'model'}")


def test_a_reply_goes_on_under_new_weights_and_a_cancelled_one_ends(small):
    request = Request((3, 4, 5), 240, 1.0, 0, ())
    models = [load_model(small, torch.device("cpu"))]
    models.append(stock_model("qwen2", vocab_size=264, hidden_size=256, head_dim=64))
    with closing(Worker("cpu")) as worker:
        worker.load(WorkerSettings.of(small_config(*VLLM, *SHORT)), str(small))
        worker.publish(0)
        done = worker.advance({0: request, 1: request, 2: Request((1,), 5, 1.0, 0, ())})
        while not done:
            done = worker.advance({})
        worker.advance({}, [1])
        worker._model.load_state_dict(models[1].state_dict())
        worker.publish(1)
        while 0 not in done:
            done |= worker.advance({})
        assert done.keys() == {0, 2} and not worker._engine._decoding
    reply = done[0]
    assert len(reply.ids) == 240 and (reply.versions[0], reply.versions[-1]) == (0, 1)
    by_version = [stock_logprobs(model, request.prompt_ids, reply.ids).tolist() for model in models]
    expected = [by_version[version][n] for n, version in enumerate(reply.versions)]
    assert reply.logprobs == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "placement",
    [
        "cluster=inline",
        "cluster=ray cluster.samplers=1",
        "cluster=ray cluster.samplers=1 model.lora.rank=4",
    ],
)
def test_stale_data_trains(tmp_path, small, placement):
    settings = [f"model.path={small}", "rollout.max_staleness=1", *placement.split()]
    assert gaps(tmp_path, *settings)[0] < 1e-3
    assert max(row["staleness/max"] for row in jsonl(tmp_path / "metrics.jsonl")[1:]) == 1


@pytest.mark.parametrize("kind", ["whole", "adapter", "adapter on experts", "tower"])
def test_evaluation_matches_native(tmp_path, small, kind):
    path, outputs = small, []
    if kind == "tower":
        pytest.importorskip("torchvision", reason="vLLM needs torchvision for a model with a tower")
    if family := {"adapter on experts": "Mixtral", "tower": "Gemma 3"}.get(kind):
        for part in (FAMILIES[family].build(**WIDE), byte_tokenizer()):
            part.save_pretrained(path := tmp_path / "model")
    if "adapter" in kind:
        lora = ["model.lora.rank=4", "model.lora.adapter_only=true", "optim.lr=2e-2"]
        path = run(
            toy_config(
                "Lottery", *SHORT, *lora, f"model.path={path}", f"run.dir={tmp_path / 'run'}"
            )
        )
    for sampler in ("vllm", "native"):
        settings = ["mode=eval", f"model.path={path}", f"run.dir={tmp_path / sampler}"]
        folder = run(toy_config("Lottery", *VLLM[1:], *SHORT, f"sampler={sampler}", *settings))
        outputs.append([row["output"] for row in jsonl(folder / "eval" / "0.jsonl")])
    assert outputs[0] == outputs[1] and any(outputs[0])


def test_vllm_keeps_to_loopback_ends_with_a_killed_trainer_and_resumes(tmp_path, small):
    settings = [*toy_settings("Lottery"), *VLLM, *SHORT, f"model.path={small}", "run.save_every=1"]
    command = [*MAIN, *settings, f"run.dir={tmp_path}"]
    trainer = psutil.Popen([*command, "run.steps=9999"])
    try:
        wait_for_file(tmp_path / "checkpoints" / "step_2", trainer)
        children = trainer.children(recursive=True)
        assert children and all(map(is_loopback, addresses([trainer, *children])))
    finally:
        trainer.kill()
    assert not survivors(children)
    last = len(jsonl(tmp_path / "metrics.jsonl")) + 1
    assert b"ERROR" not in subprocess.check_output([*command, f"run.steps={last}"])
    assert weights(tmp_path, last)
    assert (
        max(row["sampler/logprob_max_diff"] for row in jsonl(tmp_path / "metrics.jsonl")[1:]) < 1e-3
    )


def test_replies_under_a_grammar_fit_it_and_agree_with_the_learner(small, tmp_path):
    kinds = {"a": {"enum": ["hello", "no"]}, "b": {"type": "string", "maxLength": 2}}
    schema = {
        "type": "object",
        "properties": kinds,
        "required": ["a", "b"],
        "additionalProperties": False,
    }

    async def fill_in(problem, policy):
        reply = await policy.chat(problem["prompt"], schema=schema)
        if policy.turns[-1].finish_reason == "length":  # This model's end token is also text.
            return -1.0
        return float(json.loads(reply["content"])["a"] == "no")

    sizes = (
        "rollout.max_reply_tokens=48",
        "run.eval_every=0",
        f"run.dir={tmp_path}",
        "cluster=inline",
        "run.steps=2",
    )
    trained = at.train(*VLLM, *SHORT, *sizes, model=small, dataset=ROWS, rollout=fill_in)
    for row in trained.metrics[1:]:
        assert row["sampler/logprob_max_diff"] < 1e-3 and not row["train/failed_episodes"]
