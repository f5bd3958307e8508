"""A swarm client and an Atropos environment, against a real gateway on loopback."""

import signal

import pytest

from agent_trainer.client import GatewayError, Swarm, overflowed
from tests.black_box.support import (
    TINY,
    analyse,
    assert_holds,
    episodes,
    gateway,
    metrics,
    missing_metrics,
    prompts,
    rows,
)

PROMPT = [2, 50, 51, 0, 3]
CLAIM = "success client_uuid episode_uuid openai_base_url openai_api_key fail_cause"


def check_model_routes(served):
    assert served.http.get("/health").is_success and served.get("/v1/models")["data"][0]["id"]
    text = served.post("/v1/completions", model="any", prompt="Hi", n=2, max_tokens=2, logprobs=0)
    assert len(text["choices"]) == 2 and text["choices"][0]["logprobs"]["token_logprobs"]
    chat = {"model": "any", "messages": [{"role": "user", "content": "Hi"}]}
    stream = served.http.post("/v1/chat/completions", json=chat | {"stream": True})
    assert stream.text.startswith("data: {") and stream.text.strip().endswith("data: [DONE]")
    assert served.http.post("/v1/chat/completions", json={"messages": 3}).status_code == 400
    sglang = served.post("/generate", input_ids=PROMPT, sampling_params={"max_new_tokens": 2})
    assert [i for _, i, _ in sglang["meta_info"]["output_token_logprobs"]] == sglang["output_ids"]


def check_episodes_that_do_not_count(served, swarm):
    claim = served.post("/task/agents/claim_episode", client_uuid="raw", episode_type="train")
    assert claim["success"] and set(CLAIM.split()) <= set(claim)
    names = {"client_uuid": "raw", "episode_uuid": claim["episode_uuid"]}
    assert served.post("/can_continue_episode", **names)["can_continue"]
    assert served.post("/abort_episode", **names)["success"]
    with swarm.episode("long") as episode:
        assert overflowed(served.chat(episode, "0123456789 " * 200))
        episode.end(1.0)
    assert not episode.recorded and episode.reason
    with pytest.raises(GatewayError) as refusal:
        swarm.agree()
    assert refusal.value.status == 400


def post_a_sampled_group(served):
    env = served.post("/register-env", desired_name="sums", group_size=2, weight=1.0)
    assert_holds(env, {"status": "success", "starting_step": 0, "num_steps": 9})
    assert_holds(served.get("/info"), {"batch_size": 4, "max_token_len": 257})
    assert served.get("/wandb_info")["project"] == "agent-trainer"
    assert_holds(served.get("/status"), {"current_step": 0, "queue_size": 0})
    assert_holds(served.get("/status-env", env_id=env["env_id"]), {"self_queue_size": 0})
    answer = served.post("/generate", prompt={"prompt_token_ids": PROMPT}, n=2, logprobs=0)
    replies = [[next(iter(token.items())) for [token] in one] for one in answer["logprobs"]]
    ids = [[int(token) for token, _ in reply] for reply in replies]
    group = {
        "tokens": [PROMPT + reply for reply in ids],
        "masks": [[-100] * len(PROMPT) + reply for reply in ids],
        "inference_logprobs": [[1.0] * len(PROMPT) + [p for _, p in reply] for reply in replies],
        "scores": [0.0, 1.0],
        "env_id": env["env_id"],
    }
    assert served.http.post("/scored_data", json=group | {"scores": [0.0]}).status_code == 400
    assert served.http.post("/scored_data_list", json=[]).json()["groups_processed"] == 0
    assert served.post("/scored_data", **group)["status"] == "received"
    assert served.get("/latest_example")["tokens"] == group["tokens"]
    return env, ids


def test_a_swarm_and_an_atropos_environment_train_one_step_together(tmp_path):
    folder, said = tmp_path / "run", []
    mix = "tasks.agents.env=swarm tasks.sums.env=atropos rollout.max_context_tokens=256"
    with gateway(TINY, mix, "run.dir=run run.steps=9 log.token_ids=true", cwd=tmp_path) as served:
        swarm = Swarm(served.url, "agents")

        def play(problem, episode):
            said.append(served.chat(episode, "Hello"))
            served.chat(episode, "Hello", said[-1], "Again")
            reward = len(said) - 1
            episode.end(reward, success=bool(reward), metadata={"n": 7}, metrics={"calls": 2})

        assert_holds(swarm.status(), {"engine_status": "ENGINE.ROLLING", "global_step": 0})
        check_model_routes(served)
        served.patiently(lambda: check_episodes_that_do_not_count(served, swarm))
        played = served.patiently(lambda: swarm.run(play, [{"id": "greeting"}], workers=1))
        assert [(one.recorded, one.reward) for one in played] == [(True, 0), (True, 1)]
        pool = served.get("/get_current_batch_rollout_pool_information")
        assert_holds(pool, {"completed_episodes": 2, "completed_tasks": 1})
        assert "agents" in analyse("watch", served.url, "--once")
        env, ids = post_a_sampled_group(served)
        served.until((folder / "traj" / "1.jsonl").exists)
        assert served.post("/disconnect-env", env_id=env["env_id"])["status"] == "success"
        served.process.send_signal(signal.SIGUSR1)
        assert served.exit_status() == 75

    assert (folder / "checkpoints" / "step_1" / "model").is_dir()
    ours = episodes([row for row in rows(folder, 1) if row["task"] == "agents"])
    assert len(ours) == 2
    for reward, (episode, reply) in enumerate(zip(ours, said, strict=True)):
        first = "<|user|>Hello<|end|><|assistant|>"
        second = f"{first}{reply}<|end|><|user|>Again<|end|><|assistant|>"
        assert prompts(episode) == [first, second]
        turns = [{"reward": 0, "output": reply}, {"reward": reward, "parent_turn": 0}]
        assert_holds(episode, [t | {"problem_id": "greeting", "action": ""} for t in turns])
        assert episode[1]["info"]["metadata"] == {"n": 7}
        assert (episode[1]["advantage"] > 0) == episode[1]["success"] == bool(reward)
    theirs = [row for row in rows(folder, 1) if row["task"] != "agents"]
    wanted = [{"input_ids": PROMPT, "output_ids": reply, "score": n} for n, reply in enumerate(ids)]
    assert_holds(theirs, wanted)
    step = metrics(folder)[1]
    counts = {"aborted_episodes": 1, "empty_episodes": 1, "refused_groups": 1}
    assert_holds(step, {f"gateway/{name}": count for name, count in counts.items()})
    assert not missing_metrics("gateway", step)
    assert step["client/calls"] == 2 and step["train/grad_norm"] > 0
