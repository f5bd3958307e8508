"""A user's own environment and challenge, as the trajectory rows show them."""

import json
import math
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.black_box.stored import COMMANDS
from tests.black_box.support import (
    TINY,
    assert_holds,
    episodes,
    jsonl,
    metrics,
    missing_metrics,
    prompts,
    rows,
    status,
    trainer,
)

RUN = Path("run")
UP = "<think>The top is above.</think><answer>up</answer>"


def own(name):
    return f"{TINY} run.dir=run rollout.max_turns=4 env=custom env.id=user_envs.py:{name}"


def wanted_prompts(episode, window, forgets):
    """Builds them from the manual's rules and the tiny model's chat template."""
    system = f"<|system|>Climb ladder {episode[0]['problem_id'][-1]}.<|end|>"
    rung, past, wanted = 0, [], []
    for row in episode:
        asked = f"<|user|>Rung {rung}.<|end|><|assistant|>"
        shown = past if window is None else past[max(0, len(past) - window) :]
        wanted.append(system + "".join(shown) + asked)
        note = f"I wrote {len(row['output'])} characters on rung {rung}."
        past.append(f"{asked}{note if forgets else row['output']}<|end|>")
        rung += row["action"] == "up"
    return wanted


@pytest.mark.parametrize(
    ("name", "window"),
    [("Climb", None), ("Climb", 0), ("Climb", 1), ("Forgetful", None), ("Forgetful", 1)],
)
def test_the_prompts_are_exact(name, window, climber):
    trainer(own(name), f"model.path={climber} rollout.history_turns={json.dumps(window)}")
    trained, held_out = episodes(rows(RUN, 1)), episodes(rows(RUN, 1, "eval"))
    for episode in trained + held_out:
        assert prompts(episode) == wanted_prompts(episode, window, name == "Forgetful")
        assert all(row["action"] == "up" for row in episode if row["output"] == UP)
    assert any(len(e) > 2 and e[0]["action"] == "up" for e in trained + held_out)
    assert [episode[0]["problem_id"] for episode in held_out] == ["ladder-a", "ladder-b"]
    assert not {episode[0]["problem_id"] for episode in trained} & {"ladder-a", "ladder-b"}
    assert [{e[0]["info"]["split"] for e in part} for part in (trained, held_out)] == [
        {"train"},
        {"eval"},
    ]
    if (name, window) == ("Climb", None):
        assert [row["parent_turn"] for row in held_out[0][:3]] == [None, 0, 1]


def test_the_oldest_turns_go_when_the_context_is_full(climber):
    evaluate = f"{own('Climb')} mode=eval model.path={climber} rollout.history_turns=null"
    trainer(evaluate, "log.token_ids=true")
    first, second, *_ = episodes(rows(RUN, 0, "eval"))[0]
    two_turns = len(first["input_ids"] + first["output_ids"] + second["input_ids"])
    trainer(evaluate, f"run.dir=tight rollout.max_context_tokens={two_turns + 8}")
    episode = episodes(rows(Path("tight"), 0, "eval"))[0]
    assert len(episode) > 2 and prompts(episode) == wanted_prompts(episode, 1, False)


@pytest.fixture
def api():
    """A chat endpoint on loopback, which gives its `replies` in turn and keeps what it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.heard.append([(one["role"], one["content"]) for one in body["messages"]])
            message = {"role": "assistant", "content": server.replies.pop(0)}
            text = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
            self.send_response(200)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.replies = [], []
        server.settings = (
            "mode=eval eval.episodes=1 sampler=api model.path=served "
            f"sampler.base_url=http://127.0.0.1:{server.server_port}/v1"
        )
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_each_kind_of_reply_earns_what_the_manual_says(api):
    climbed, styled = {"height": 0.75, "other": 0.25}, {"style": 0.125}
    script = [
        (UP, "up", styled | climbed),
        ("<answer>up</answer>", None, {"style": 0.0, "format": -0.5}),
        (UP.replace("up<", "jump<"), None, styled | {"env": 0.0, "format": -0.5}),
        ("<think>Hm</think><answer> up </answer>", "up", styled | climbed | {"short_think": -2.0}),
        (UP.replace("up<", "quit<"), "quit", styled | {"env": 0.0}),
    ]
    api.replies += [reply for reply, _, _ in script]
    trainer(own("Climb"), api.settings, "rollout.max_turns=9 rollout.short_think_penalty=-2")
    turns = rows(RUN, 0, "eval")
    assert [(row["output"], row["action"], row["reward_breakdown"]) for row in turns] == script
    assert [row["info"]["state_key"] for row in turns] == [0, 1, 1, 1, 2]
    assert_holds(turns[0]["info"], {"array": [0, 1], "nan": None})
    assert_holds(turns[0], {"score": -0.5, "success": False, "end_reason": "truncated"})
    assert api.heard[2] == [
        ("system", "Climb ladder a."),
        ("user", "Rung 1."),
        ("assistant", "<answer>up</answer>"),
        ("user", "Rung 1."),
    ]


def test_a_registered_environment_needs_none_of_the_optional_parts(api):
    api.replies.append(UP)
    trainer(own("BlackBoxBare-v0"), api.settings)
    [row] = rows(RUN, 0, "eval")
    wanted = {"reward": 0.5, "success": None, "end_reason": "terminated"}
    assert_holds(row, wanted | {"info": {"seed": 0, "split": "eval"}})
    assert metrics(RUN)[0]["eval/success"] is None
    assert api.heard[0] == [
        (
            "system",
            "Think inside <think> and </think>, "
            "then give your action inside <answer> and </answer>.",
        ),
        ("user", "Say anything."),
    ]
    trainer(own("Bare"), "run.dir=trained rollout.max_turns=1")
    assert all(row["info"]["seed"] >= 2**30 for row in rows(Path("trained"), 1))


@pytest.mark.parametrize(
    ("name", "agent", "ends"),
    [
        ("InProcess", "teacher", ["terminated", "terminated"]),
        ("InThread", "optimal", ["terminated", "gave_up"]),
        ("Climb env.top=9", "random", ["max_turns", "max_turns"]),
    ],
)
def test_the_agents_that_need_no_model_play(name, agent, ends):
    trainer(own(name), f"mode=eval eval.agent={agent}")
    played = episodes(rows(RUN, 0, "eval"))
    assert [episode[0]["end_reason"] for episode in played] == ends
    assert metrics(RUN)[0]["eval/success"] == ends.count("terminated") / 2
    assert {row["action"] for episode in played for row in episode} <= {"up", "rest"}
    assert (played[0][0]["info"]["pid"] != os.getpid()) == (name == "InProcess")


@pytest.mark.parametrize(
    ("setting", "cause"), [("env.needs=ladder", "The ladder is missing."), ("env.tops=1", "tops")]
)
def test_a_failed_preflight_or_an_unknown_argument_stops_the_run(setting, cause, capsys):
    assert status(own("Climb"), setting) == 1
    assert cause in capsys.readouterr().err and not (RUN / "metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("fault", "end"),
    [
        ("raises", "env_error"),
        ("nan", "env_error"),
        ("hangs rollout.env_timeout_seconds=1", "env_timeout"),
    ],
)
def test_a_fault_fails_only_its_own_episodes(fault, end, climber):
    trainer(own("Faulty"), f"model.path={climber} rollout.groups_per_step=6 env.fault={fault}")
    failed = [row for row in rows(RUN, 1) if row["problem_id"] == "ladder-c"]
    wanted = {"end_reason": end, "score": None, "success": None, "kept": False, "advantage": None}
    assert_holds(failed, [wanted, wanted])
    assert all(row["error"] for row in failed)
    assert fault != "raises" or "The rung broke." in failed[0]["error"]
    assert all(row["kept"] and not row["error"] for row in rows(RUN, 1) if row not in failed)
    counts = {"train/failed_episodes": 2, "groups/failed": 1, "groups/completed": 5}
    assert_holds(metrics(RUN)[1], counts)


def test_a_batch_that_fails_whole_stops_the_run(climber):
    assert status(own("Faulty"), f"model.path={climber} env.fault=raises env.broken=cdefgh") == 1
    assert not (RUN / "checkpoints" / "step_1").exists()


def test_a_users_challenge_sets_the_solvers_problems():
    trainer(COMMANDS["challenger"], "run.dir=run run.steps=1 rollout.groups_per_step=10")
    turns, bank = rows(RUN, 1), {task["id"]: task for task in jsonl(RUN / "bank.jsonl")}
    proposals = [row for row in turns if row["task"] == "proposer"]
    assert len(proposals) == 40 and not missing_metrics("challenger", metrics(RUN)[1])
    assert {row["input"] for row in proposals} == {
        "<|system|>Set a task.<|end|><|user|>Name a number up to 19.<|end|><|assistant|>"
    }
    assert {"too_large", "duplicate", "in_band"} <= {row["outcome"] for row in proposals}
    judged = [row for row in proposals if row["outcome"] in ("in_band", "too_easy", "too_hard")]
    assert sorted(f"n{int(row['action'])}" for row in judged) == sorted(bank)
    assert all(row["reward"] == 0 for row in proposals if row not in judged)
    for proposal in judged:
        number = int(proposal["action"])
        attempts = [r for r in turns if r["task"] == "solver" and r["info"]["number"] == number]
        rate = sum(row["success"] for row in attempts) / 4
        assert [row["kept"] for row in attempts] == [0 < rate < 1] * 4
        assert proposal["outcome"] == {0: "too_hard", 1: "too_easy"}.get(rate, "in_band")
        bell = math.exp(-((rate - 0.5) ** 2) / (2 * 0.3**2))
        assert proposal["reward"] == pytest.approx(bell if rate else 0)
        assert_holds(bank[f"n{number}"], {"number": number, "pass_rate": rate})


def test_a_skill_run_trains_a_writer_of_hints_for_a_frozen_model(climber):
    models = f"model.path={climber} skill.executor.path={climber}"
    trainer("experiment=skill", own("Climb"), models)
    assert len(episodes(rows(RUN, 1))) == 4 and not missing_metrics("skill", metrics(RUN)[1])
    assert all("Rung 0." in row["input"] for row in rows(RUN, 1))
