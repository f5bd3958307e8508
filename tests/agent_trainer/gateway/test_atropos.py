"""The Atropos routes: by hand, and through the real `atroposlib`."""

import gzip
import itertools
import json
from collections import Counter
from contextlib import ExitStack

import pytest

from agent_trainer.gateway.atropos import queue as atropos_queue
from tests.gateways import Served, process, served, until
from tests.helpers import jsonl

ATROPOS = "experiment=atropos"
PROMPT = [2, 50, 51, 0, 3]
SCORES = itertools.count(100)


def register(gate, name="env", **more):
    return gate.post("register-env", **{"desired_name": name, "group_size": 2, **more}).json()


def written(size=2, **more):
    """A group that the gateway did not sample."""
    tokens = [[*PROMPT, 60 + n, 0] for n in range(size)]
    masks = [[-100] * 5 + own[5:] for own in tokens]
    return {"tokens": tokens, "masks": masks, "scores": list(range(size)), **more}


def several(count, size=2):
    """No two are ever alike, since a group that comes again is taken for a retry."""
    return [written(size, scores=[next(SCORES) for _ in range(size)]) for _ in range(count)]


def sampled(gate, dialect="vllm", prompt=PROMPT, **options):
    options = {"n": 2, "max_tokens": 4, **options}
    if dialect == "vllm":
        answer = gate.post("generate", prompt={"prompt_token_ids": prompt}, logprobs=0, **options)
        replies = [[next(iter(p.items())) for [p] in one] for one in answer.json()["logprobs"]]
    else:
        answer = gate.post("generate", input_ids=prompt, sampling_params=options)
        replies = [
            [(i, p) for p, i, _ in r["meta_info"]["output_token_logprobs"]] for r in answer.json()
        ]
    return {
        "tokens": [prompt + [int(i) for i, _ in reply] for reply in replies],
        "masks": [[-100] * len(prompt) + [int(i) for i, _ in reply] for reply in replies],
        "inference_logprobs": [[1.0] * len(prompt) + [p for _, p in reply] for reply in replies],
        "scores": [0, 1],
    }


def send(gate, *groups, env=None):
    for group in groups:
        answer = gate.post("scored_data", **group, **({"env_id": env["env_id"]} if env else {}))
        assert answer.json() == {"status": "received"}


def status(gate, env):
    return gate.http.request("GET", "/status-env", json={"env_id": env["env_id"]}).json()


def sizes(rows):
    return sorted(Counter(row["group_id"] for row in rows if not row["turn"]).values())


def test_both_dialects_give_exact_tokens_and_late_groups_are_known_to_be_stale(tmp_path):
    with served(tmp_path, ATROPOS, "rollout.max_staleness=1") as gate:
        groups = [sampled(gate, dialect) for dialect in ["vllm", "sglang"] * 3]
        send(gate, *groups[:2])
        assert gate.metrics(1)["sampler/logprob_max_diff"] < 1e-3
        assert gate.rows(1)[0]["output_ids"] == groups[0]["tokens"][0][5:]
        send(gate, *groups[2:4])
        second = gate.metrics(2)
        assert (second["staleness/max"], second["sampler/logprob_max_diff"]) == (1, None)
        assert second["mismatch/max_gap"] > 1e-3
        send(gate, *groups[4:], *several(2))
        assert (gate.metrics(3)["groups/dropped"], gate.metrics(3)["staleness/max"]) == (2, None)


def test_any_sizes_the_older_form_gzip_and_lists_train(tmp_path):
    with served(tmp_path, ATROPOS, "rollout.groups_per_step=3") as gate:
        old = gate.post("register-env", max_token_length=9, desired_name=None, weight=1).json()
        assert (old["status"], old["wandb_name"], old["num_steps"]) == ("success", "env_0", 50)
        absent = {"advantages": None, "ref_logprobs": [], "overrides": {}, "images": [None] * 3}
        send(gate, written(3, messages=["<|user|>"] * 3, **absent))
        packed = gzip.compress(json.dumps([written(5), written(8)]).encode())
        gate.http.post("/scored_data_list", content=packed, headers={"Content-Encoding": "gzip"})
        assert sizes(gate.rows(1)) == [3, 5, 8] and gate.metrics(1)["train/grad_norm"] > 0
        assert gate.metrics(1)["train/env_0/episodes"] == 16
        assert gate.http.get("/latest_example").json() == written(8)
        assert gate.http.get("/status-env", params=old).json()["self_queue_size"] == 0
        assert gate.http.get("/wandb_info").json()["project"] == "agent-trainer"


def test_a_doubled_end_token_is_taken_out_of_prompts_and_of_groups_alike(tmp_path):
    with served(tmp_path, ATROPOS, "rollout.groups_per_step=1") as gate:
        group = sampled(gate, prompt=[*PROMPT, 60, 0, 0, 2, 70, 0, 3])
        for masks in group["masks"]:
            masks[5:7] = [60, 0]
        send(gate, group)
        first, second = gate.rows(1)[:2]
        assert (first["output_ids"], second["input_ids"]) == ([60, 0], [2, 70, 0, 3])
        assert second["weight_version"] == 0 and gate.metrics(1)["sampler/logprob_max_diff"] < 1e-3


def test_advantages_reference_logprobs_and_zeroed_advantages_are_honoured(tmp_path):
    with served(tmp_path, ATROPOS, "algo.kl_coef=0.1") as gate:
        own = written(advantages=[[9] * 5 + [1, 2], None], ref_logprobs=[[-30.0] * 7, None])
        zeroed = written(3, overrides=[{"set_advantage_to_zero": True}, {}, {"temperature": 1}])
        zeroed["masks"][1] = [-100] * 7
        send(gate, own, zeroed)
        rows = gate.rows(1)
    assert [row["advantage"] for row in rows] == pytest.approx([1.5, 0.5**0.5, 0, None, 1])
    assert rows[0]["kl"] > 5 and rows[1]["kl"] == pytest.approx(0, abs=1e-6)


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """It never has enough to train on."""
    sizes = ("rollout.groups_per_step=40", "gateway.max_queued_groups=40", "rollout.max_turns=2")
    with served(tmp_path_factory.mktemp("atropos"), ATROPOS, *sizes) as gate:
        yield gate


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"scores": [1]}, "scores has 1 entries"),
        ({"scores": [1, "x"]}, "scores.1"),
        ({"tokens": []}, "tokens"),
        ({"masks": [[0] * 5 + [1, 1]] * 2}, "not 0/1"),
        ({"masks": [[-100] * 6] * 2}, "not shifted"),
        ({"tokens": [[5, 10**6]] * 2}, "vocabulary"),
        ({"tokens": [[5, -1]] * 2}, "vocabulary"),
        ({"tokens": [[5] * 1025] * 2}, "rollout.max_context_tokens"),
        ({"tokens": [[5] * 6] * 2, "masks": [[-100, 5] * 3] * 2}, "rollout.max_turns"),
        ({"inference_logprobs": [[1.0] * 6 + [-1]] * 2}, "line it up"),
        ({"advantages": [[1.0]] * 2}, "advantages[0] has 1"),
        ({"messages": [[{"role": "user", "content": "quite other words"}]] * 2}, "tokenizer"),
        ({"group_overrides": {"sft": True}}, "sft"),
        ({"group_overrides": {"group_size": 3}}, "group_size"),
        ({"overrides": [{}, {"temperature": 0.5}]}, "temperature 0.5"),
        ({"generation_params": {"top_p": 0.9}}, "top_p"),
        ({"images": ["x", "y"]}, "images"),
        ({"distill_logprobs": [[[1.0]]]}, "distill_logprobs"),
        ({"env_id": 5}, "not registered"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_group_is_refused_with_the_reason_and_so_is_its_list(idle, change, reason):
    answer = idle.http.post("/scored_data_list", json=[written(), written() | change])
    assert 400 <= answer.status_code < 500 and reason in answer.json()["detail"]
    assert idle.http.get("/status").json() == {"current_step": 0, "queue_size": 0}


def test_a_group_sampled_at_another_temperature_is_recognised(idle):
    answer = idle.post("scored_data", **sampled(idle, temperature=0.5))
    assert answer.status_code == 400 and "rollout.temperature" in answer.json()["detail"]


def test_weights_set_the_mix_however_much_an_environment_sends(tmp_path):
    with served(tmp_path, ATROPOS, "rollout.groups_per_step=4", "rollout.max_staleness=9") as gate:
        heavy, light = register(gate, "heavy", weight=5), register(gate, "light", weight=3)
        send(gate, *several(12), env=light)
        assert status(gate, heavy)["queue_size"] == 0 and status(gate, light)["queue_size"] == 24
        send(gate, *several(10), env=heavy)
        counts = [Counter(row["task"] for row in gate.rows(step)) for step in range(1, 5)]
    assert sum(counts, Counter()) == {"heavy_0": 20, "light_0": 12}
    assert {count["heavy_0"] for count in counts} == {4, 6}


def test_a_minimum_allocation_is_kept_and_the_queue_has_a_limit(tmp_path):
    with served(
        tmp_path, ATROPOS, "rollout.groups_per_step=4", "gateway.max_queued_groups=6"
    ) as gate:
        big, small = register(gate, weight=99), register(gate, weight=0, min_batch_allocation=0.25)
        assert "over 1" in register(gate, min_batch_allocation=0.8)["detail"]
        send(gate, *several(6), env=big)
        full = gate.post("scored_data", **written(), env_id=big["env_id"])
        assert full.status_code == 429 and "gateway.max_queued_groups" in full.text
        send(gate, written(), env=small)
        assert Counter(row["task"] for row in gate.rows(1)) == {"env_0": 6, "env_1": 2}
        assert gate.metrics(1)["gateway/refused_groups"] == 1


@pytest.mark.parametrize("how", ["disconnects", "dies", "stalls"])
def test_an_environment_that_gives_nothing_does_not_block_the_others(tmp_path, monkeypatch, how):
    monkeypatch.setattr(atropos_queue, "_SILENCE_SECONDS", 1 if how == "dies" else 600)
    patience = f"rollout.task_timeout_seconds={1 if how == 'stalls' else 600}"
    with served(tmp_path, ATROPOS, patience) as gate:
        good, other = register(gate, "good"), register(gate, "other")
        send(gate, *several(2), env=good)
        if how == "disconnects":
            gate.post("disconnect-env", **other)
        assert {row["task"] for row in gate.rows(1)} == {"good_0"}


def test_an_environment_exits_after_the_last_step_and_not_before_and_its_rest_is_saved(tmp_path):
    def exits(total):
        now = status(gate, env)
        return now["current_step"] + now["queue_size"] * 2 // batch > total

    with served(tmp_path, ATROPOS, "run.steps=1") as gate:
        env, batch = register(gate, "a"), gate.http.get("/info").json()["batch_size"]
        blocker = register(gate, "b")
        send(gate, *several(6), env=env)
        assert not exits(1)
        gate.post("disconnect-env", **blocker)
        until(lambda: exits(1))
        gate.ended.result()
    with served(tmp_path, ATROPOS, "run.steps=3") as gate:
        assert sizes(gate.rows(2)) == sizes(gate.rows(3)) == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("dialect", "group_sizes"), [("vllm", [3]), ("sglang", [5, 8])])
def test_atroposlib_trains_a_real_model_and_exits(
    tmp_path, monkeypatch, smollm2_tokenizer, dialect, group_sizes
):
    monkeypatch.setenv("AGENT_TRAINER_TOKEN", token := "a-secret-of-some-length")
    settings = [ATROPOS, "cluster=inline", "run.steps=3", "model.lora.rank=2", "log.report=false"]
    settings += [f"rollout.groups_per_step={len(group_sizes)}", "run.save_every=0"]
    gate, log = (
        Served(tmp_path / "run", settings, headers={"Authorization": f"Bearer {token}"}),
        tmp_path / "log",
    )
    command = [
        "-m",
        "examples.atropos_env",
        "--url",
        f"{gate.url}/token/{token}",
        "--max_tokens",
        "4",
    ]
    with ExitStack() as stack:
        trainer = stack.enter_context(process(*gate.arguments, log=log))
        until(lambda: gate.healthy() or trainer.poll() is not None)
        environments = [
            stack.enter_context(
                process(
                    *command,
                    "--server_type",
                    dialect,
                    "--group_size",
                    str(n),
                    log=tmp_path / "envs",
                )
            )
            for n in group_sizes
        ]
        assert trainer.succeeds() and all(one.succeeds() for one in environments)
    steps = jsonl(gate.folder / "metrics.jsonl")[1:]
    assert len(steps) == 3 and all(step["train/grad_norm"] > 0 for step in steps)
    assert steps[0]["sampler/logprob_max_diff"] < 1e-3 and steps[2]["staleness/max"] <= 2
    assert {size for step in (1, 2, 3) for size in sizes(gate.rows(step))} == set(group_sizes)
    assert token not in log.read_text() + (gate.folder / "config.yaml").read_text()


@pytest.mark.parametrize("old_size", [None, 16])
def test_an_environment_that_holds_back_as_told_can_still_fill_a_batch(tmp_path, old_size):
    sizes = ("rollout.groups_per_step=8", "rollout.task_timeout_seconds=0.5")
    with served(tmp_path, ATROPOS, *sizes) as gate:
        register(gate, "silent", weight=9)
        env, size = register(gate, group_size=None if old_size else 2), old_size or 2

        def has_trained():
            if status(gate, env)["queue_size"] * size < 3 * 16:
                send(gate, *several(1, size), env=env)
            return (tmp_path / "traj" / "1.jsonl").exists()

        assert until(has_trained) and len(gate.rows(1)) == 8 * size
