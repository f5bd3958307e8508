"""Real training through real vLLM. `make test-vllm` builds an environment that has it."""

import importlib.util
import re
import subprocess
from contextlib import closing

import psutil
import pytest
import torch

from agent_trainer.cluster.worker import Worker
from agent_trainer.commands import run
from agent_trainer.errors import UserError
from agent_trainer.model.loading import load_model
from agent_trainer.model.precision import LOGPROB_TOLERANCE
from agent_trainer.sampler import transfer
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.vllm_engine import VllmEngine
from tests.helpers import (
    MAIN,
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


def gaps(folder, *overrides):
    """Trains, and returns each step's largest gap between the sampler and the learner."""
    run(toy_config("Lottery", *VLLM, *SHORT, f"run.dir={folder}", *overrides))
    rows = jsonl(folder / "metrics.jsonl")[1:]
    assert all(row["train/grad_norm"] > 0 for row in rows)
    return [row["sampler/logprob_max_diff"] for row in rows]


@pytest.mark.parametrize("synced", [True, False])
@pytest.mark.parametrize("rank", [0, 8])
def test_smollm2_agrees_after_every_sync_and_not_without(tmp_path, monkeypatch, rank, synced):
    if not synced:
        send, first = VllmEngine._send, []

        def send_the_first_again(engine, tensors):
            first[:] = first or [(name, tensor.clone()) for name, tensor in tensors]
            send(engine, iter(first))

        monkeypatch.setattr(VllmEngine, "_send", send_the_first_again)
    settings = [f"model.path={SMOLLM2}", f"model.lora.rank={rank}", "optim.lr=5e-5"]
    before, *after = gaps(tmp_path, *settings)
    print(f"{rank=} {synced=}", before, after)
    assert before < 1e-3 and len(after) == 2
    assert max(after) < 1e-3 if synced else min(after) > 1e-2


@pytest.mark.parametrize("rank", [0, 8])
def test_bfloat16_keeps_to_its_tolerance(tmp_path, rank):
    settings = [f"model.path={SMOLLM2}", f"model.lora.rank={rank}", "optim.lr=5e-5"]
    found = gaps(tmp_path, *settings, "model.dtype=bfloat16")
    print(found)
    assert 1e-3 < max(found) < LOGPROB_TOLERANCE["bfloat16"]


@pytest.mark.parametrize("span", [1, 2])
def test_two_learners_feed_two_engines_or_one_across_both(tmp_path, small, span):
    settings = ["cluster=ray", "cluster.learners=2", f"sampler.tensor_parallel={span}"]
    assert max(gaps(tmp_path, f"model.path={small}", "algo=ppo", *settings)) < 1e-3


def test_replies_limits_and_the_cache_across_a_sync_in_many_chunks(small, monkeypatch):
    monkeypatch.setattr(transfer, "_CHUNK_BYTES", 50_000)
    prompt = tuple(range(200)) + tuple(range(48))  # Longer than a block of vLLM's cache.
    requests = [
        Request(prompt, 8, t, seed, tuple(range(30))) for t in (0, 1.5) for seed in range(9)
    ]
    with closing(Worker("cpu")) as worker:
        worker.load(small_config(*VLLM, *SHORT, "sampler.cache_mb=0.001"), str(small))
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
    ("fault", "message"),
    [("wrong", "differ from the learner's"), ("missing", "no weights for model.norm.weight")],
)
def test_a_bad_first_sync_stops_the_run(tmp_path, small, monkeypatch, fault, message):
    send = VllmEngine._send

    def spoil(engine, tensors):
        state = dict(tensors)
        norm = state.pop("model.norm.weight")
        if fault == "wrong":
            state["model.norm.weight"] = 2 * norm
        send(engine, iter(state.items()))

    monkeypatch.setattr(VllmEngine, "_send", spoil)
    with pytest.raises(UserError, match=re.escape(message)):
        gaps(tmp_path, f"model.path={small}")


def test_a_reply_goes_on_under_new_weights_and_a_cancelled_one_ends(small):
    request = Request((3, 4, 5), 240, 1.0, 0, ())
    models = [load_model(small, torch.device("cpu"))]
    models.append(stock_model("qwen2", vocab_size=264, hidden_size=256, head_dim=64))
    with closing(Worker("cpu")) as worker:
        worker.load(small_config(*VLLM, *SHORT), str(small))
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


@pytest.mark.parametrize("placement", ["cluster=inline", "cluster=ray cluster.samplers=1"])
def test_stale_data_trains(tmp_path, small, placement):
    settings = [f"model.path={small}", "rollout.max_staleness=1", *placement.split()]
    assert gaps(tmp_path, *settings)[0] < 1e-3
    assert max(row["staleness/max"] for row in jsonl(tmp_path / "metrics.jsonl")[1:]) == 1


def test_evaluation_loads_the_model_itself_and_matches_native(tmp_path, small):
    outputs = []
    for sampler in ("vllm", "native"):
        settings = ["mode=eval", f"model.path={small}", f"run.dir={tmp_path / sampler}"]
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
