"""The swarm routes, on real runs."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from agent_trainer import pause
from agent_trainer.cluster.worker import Worker
from agent_trainer.errors import UserError
from tests.gateways import HELLO, served, until
from tests.helpers import jsonl

MIX = ("experiment=swarm_tiny", "tasks.digits=null", "tasks.letters=null")
TWO = (*MIX, "tasks.fast.env=swarm", "tasks.slow.env=swarm")


def problems(rows):
    return sorted(row["problem_id"] for row in rows if not row["turn"])


def agree(gate, client):
    return gate.post("agree_sync_weight", client_uuid=client).json()


def test_episodes_of_one_task_id_are_a_group_and_the_reward_is_on_the_last_turn(tmp_path):
    with served(tmp_path) as gate:
        claims = [gate.claim() for _ in range(4)]
        assert len({claim["openai_api_key"] for claim in claims}) == 4
        assert claims[0]["openai_base_url"] == f"{gate.url}/v1"
        assert "all claimed" in gate.try_claim()["fail_cause"]
        for n, claim in enumerate(claims):
            reply = gate.say(claim).choices[0].message
            gate.say(claim, [*HELLO, reply, *HELLO], n=2)
            output = {"is_success": n > 2, "metadata": {"n": n}, "log_metrics": {"tools": n}}
            assert gate.end(claim, 7 + n % 2, n, output=output).json()["success"]
        rows, metrics = gate.rows(1), gate.metrics(1)
    assert [row["problem_id"] for row in rows] == ["7"] * 6 + ["8"] * 6
    assert [(r["reward"], r["parent_turn"]) for r in rows[3:6]] == [(0, None), (0, 0), (2, 0)]
    assert (
        rows[5]["info"]["metadata"] == {"n": 2} and rows[3]["advantage"] > 0 > rows[0]["advantage"]
    )
    assert (metrics["train/success"], metrics["client/tools"]) == (0.25, 1.5)
    assert metrics["train/invalid_share"] is None and metrics["sampler/logprob_max_diff"] < 1e-3


def test_ends_that_are_unknown_foreign_repeated_empty_or_aborted(tmp_path):
    with served(tmp_path) as gate:
        gate.say(claim := gate.claim())
        assert gate.end(claim | {"episode_uuid": "x"}).status_code == 400
        assert gate.end(claim | {"client_uuid": "b"}).status_code == 404
        assert "reward" in gate.end(claim, reward="high").json()["detail"]
        assert gate.post("can_continue_episode", **claim).json() == {"can_continue": True}
        assert gate.end(claim).json()["recorded"] and gate.end(claim).json()["recorded"]
        assert gate.post("can_continue_episode", **claim).json() == {"can_continue": False}
        assert "no reply" in gate.end(gate.claim()).json()["reason"]
        gate.say(aborted := gate.claim())
        assert gate.end(aborted, route="abort_episode").json()["success"]
        assert not gate.end(aborted).json()["recorded"]
        for over in (claim, aborted):
            with pytest.raises(openai.AuthenticationError, match="claim another"):
                gate.say(over)
        assert gate.pool()["completed_tasks_rewards"] == {"p": [0]}
        refusal = gate.post("agree_sync_weight", client_uuid="a")
        assert refusal.status_code == 400 and "gateway.collection" in refusal.json()["detail"]


def test_a_batch_of_tasks_takes_whole_groups_and_counts_the_rest_as_dropped(tmp_path):
    with served(tmp_path) as gate:
        for problem, rewards in [("a", [0]), ("b", [0, 1]), ("c", [1]), ("d", [1, 0])]:
            gate.play(problem, rewards)
        assert problems(gate.rows(1)) == list("bbdd") and gate.metrics(1)["groups/dropped"] == 2


def test_a_batch_of_episodes_takes_groups_of_any_size(tmp_path):
    with served(tmp_path, "gateway.collection=rollout_until_finish_enough_episodes") as gate:
        for problem, rewards in [("a", [0]), ("b", [0, 1]), ("c", [1])]:
            gate.play(problem, rewards)
        assert problems(gate.rows(1)) == list("abbc")


def test_groups_with_equal_rewards_are_recorded_and_do_not_count(tmp_path):
    with served(tmp_path, "gateway.collection=finish_enough_non_dummy_tasks") as gate:
        for problem, rewards in [("a", [1, 1]), ("b", [0, 1]), ("c", [0, 0])]:
            gate.play(problem, rewards)
        pool = gate.pool()
        assert (pool["completed_tasks"], pool["completed_non_dummy_tasks"]) == (3, 1)
        gate.play("d", [1, 0])
        kept = {row["problem_id"]: row["kept"] for row in gate.rows(1)}
    assert kept == {"a": False, "b": True, "c": False, "d": True}


def test_one_agreement_closes_the_batch_and_claimed_episodes_still_enter_it(tmp_path):
    with served(tmp_path, "gateway.collection=any_client_agree_sync_weight") as gate:
        assert "not active" in agree(gate, "a")["failure_reason"]
        for problem in "abc":  # More than rollout.groups_per_step.
            gate.play(problem, [0, 1])
        late = gate.claim("b")
        assert agree(gate, "a")["success"]
        until(lambda: gate.pool()["engine_status"] == "ENGINE.ROLLING_POST")
        assert "agreed" in gate.try_claim("b")["fail_cause"]
        gate.say(late)
        assert gate.end(late, "d").json()["recorded"]
        assert problems(gate.rows(1)) == list("aabbccd")
        until(lambda: gate.pool()["engine_status"] == "ENGINE.ROLLING")
        assert not any(client["agreed"] for client in gate.pool()["clients"])


def test_all_must_agree_from_their_first_claim_but_not_the_passive_or_the_dead(tmp_path):
    settings = (
        "gateway.collection=all_clients_agree_sync_weight",
        "gateway.client_timeout_seconds=3",
    )
    with served(tmp_path, *settings) as gate:
        slow = gate.claim("slow")
        gate.play("a", [0, 1], "passive", declare_client_active=False)
        gate.play("b", [0, 1], "fast")
        agree(gate, "fast")
        gate.say(slow)
        gate.end(slow, "c")
        time.sleep(0.3)
        assert gate.pool()["engine_status"] == "ENGINE.ROLLING"
        agree(gate, "slow")
        assert problems(gate.rows(1)) == list("aabbc")
        gate.play("d", [0, 1], "slow")
        until(lambda: agree(gate, "fast") and (tmp_path / "traj" / "2.jsonl").exists())
        assert "slow" not in [client["client_uuid"] for client in gate.pool()["clients"]]


@pytest.mark.parametrize("method", ["finish_enough_tasks", "any_client_agree_sync_weight"])
def test_a_fast_client_cannot_take_a_slow_ones_quota(tmp_path, method):
    with served(tmp_path, *TWO, f"gateway.collection={method}") as gate:
        assert "fast, slow" in gate.try_claim()["detail"]
        gate.play("f", [0, 1], "one", task="fast")
        assert not gate.try_claim("one", task="fast")["success"]
        for reward in (0, 1):
            claim = gate.http.post("/task/slow/claim_episode", json={"client_uuid": "two"}).json()
            gate.say(claim)
            gate.end(claim, "s", reward)
        assert [row["task"] for row in gate.rows(1)] == ["fast", "fast", "slow", "slow"]


def test_outside_and_local_groups_train_in_one_step_and_both_are_evaluated(tmp_path):
    mix = (*MIX, "tasks.out.env=swarm", "tasks.home.env=bandit", "eval.episodes=2", "run.steps=1")
    with served(tmp_path, *mix) as gate:
        gate.play("held out", [1], episode_type="eval")
        gate.play("p", [0, 1])
        gate.try_claim()
        until(lambda: gate.try_claim()["finished"])
        gate.ended.result()
    assert [row["task"] for row in gate.rows(1)] == ["out", "out", "home", "home"]
    assert [row["task"] for row in gate.rows(0, "eval")] == ["home", "home", "out"]
    before = gate.metrics(0)
    assert (before["eval/episodes"], before["eval/out/score"]) == (2, 1)


def test_evaluation_episodes_are_recorded_under_their_weights_and_never_trained(tmp_path):
    with served(tmp_path) as gate:
        for success in (True, False):
            claim = gate.claim("judge", episode_type="eval")
            assert "overridden" not in gate.say(claim, temperature=0.3).model_extra
            gate.end(claim, "e", 5, output={"is_success": success})
        assert not gate.pool()["clients"]
        for problem in "ab":
            gate.play(problem, [0, 1])
        assert problems(gate.rows(1)) == list("aabb") and gate.metrics(1)
    assert problems(gate.rows(0, "eval")) == ["e", "e"]
    assert (gate.metrics(0)["eval/success"], gate.metrics(0)["eval/pass@2"]) == (0.5, 1)


def test_an_idle_episode_expires_but_a_long_generation_is_not_idleness(tmp_path):
    with served(tmp_path) as gate:
        gate.script("slow", seconds=3)
        idle, busy = (gate.claim(discard_episode_timeout=1) for _ in range(2))
        gate.say(busy)
        assert gate.end(busy).json()["recorded"]
        assert "no model call for 1 s" in gate.end(idle).json()["reason"]


def test_it_answers_during_an_update_and_an_episode_may_end_then(tmp_path, monkeypatch):
    inside, release, update = threading.Event(), threading.Event(), Worker.update

    def held(*arguments):
        inside.set()
        assert release.wait(240)
        return update(*arguments)

    monkeypatch.setattr(Worker, "update", held)
    with served(tmp_path, "rollout.max_staleness=1") as gate, ThreadPoolExecutor() as threads:
        gate.say(early := gate.claim())
        for problem in "ab":
            gate.play(problem, [0, 1])
        try:
            assert inside.wait(240) and gate.healthy()
            assert gate.end(early, "c").json()["recorded"]
            waiting = threads.submit(gate.say, during := gate.claim())
        finally:
            release.set()
        assert waiting.result() and gate.end(during, "c", 1).json()["recorded"]
        gate.play("d", [0, 1])
        assert problems(gate.rows(2)) == list("ccdd") and gate.metrics(2)["staleness/max"] == 1


def test_what_was_acknowledged_is_in_the_last_checkpoint_and_is_trained_later(tmp_path):
    with served(tmp_path, "rollout.max_staleness=2", "run.steps=1") as gate:
        for problem, rewards in [("part", [0]), ("a", [0, 1]), ("b", [0, 1])]:
            gate.play(problem, rewards)
        until(lambda: gate.try_claim()["finished"])
        gate.ended.result()
    saved = json.loads((tmp_path / "checkpoints" / "step_1" / "buffer.json").read_text())
    assert len(saved["supplies"]["swarm"]["unfinished"]) == 1
    with served(tmp_path, "rollout.max_staleness=2") as gate:
        gate.play("part", [1])
        gate.play("c", [0, 1])
        assert problems(gate.rows(2)) == ["c", "c", "part", "part"]


def test_open_episodes_have_a_limit(tmp_path):
    with served(tmp_path, "gateway.max_open_episodes=3") as gate:
        answers = [gate.try_claim(episode_type="eval") for _ in range(4)]
    assert [answer["success"] for answer in answers] == [True] * 3 + [False]
    assert "gateway.max_open_episodes" in answers[3]["fail_cause"]


def test_a_fault_of_the_sampler_stops_the_run(tmp_path, monkeypatch):
    def broken(*_):
        raise UserError("the logits are not finite")

    with pytest.raises(UserError, match="not finite"), served(tmp_path) as gate:
        monkeypatch.setattr(Worker, "advance", broken)
        assert gate.post("v1/chat/completions", messages=HELLO).status_code == 503
        gate.ended.exception()


@pytest.mark.slow
def test_256_episodes_at_once_are_neither_lost_nor_crossed_nor_counted_twice(tmp_path):
    sizes = ("rollout.groups_per_step=32", "rollout.episodes_per_group=8", "run.steps=1")
    all_open = threading.Barrier(256)

    def play(n):
        claim, messages, said = gate.claim(f"client {n % 5}"), [], []
        all_open.wait(240)
        for turn in range(2):
            messages.append({"role": "user", "content": f"<{n}.{turn}>"})
            messages.append(gate.say(claim, messages).choices[0].message)
            said.append(messages[-1].content)
        assert all(gate.end(claim, n // 8, n).json()["recorded"] for _ in range(2))
        return claim["episode_uuid"], (n, said)

    with served(tmp_path, *sizes) as gate, ThreadPoolExecutor(256) as threads:
        played = dict(threads.map(play, range(256)))
        metrics = gate.metrics(1)
    rows = jsonl(tmp_path / "traj" / "1.jsonl")
    assert sorted((r["episode_id"], r["turn"]) for r in rows) == [
        (name, turn) for name in sorted(played) for turn in range(2)
    ]
    for row in rows:
        n, said = played[row["episode_id"]]
        assert f"<{n}.{row['turn']}>" in row["input"] and row["output"] == said[row["turn"]]
        assert (row["score"], row["problem_id"]) == (n, str(n // 8))
    assert metrics["groups/completed"] == 32 and metrics["sampler/logprob_max_diff"] < 1e-3


def test_a_late_agreement_does_not_close_the_next_batch(tmp_path):
    with served(tmp_path, "gateway.collection=any_client_agree_sync_weight") as gate:
        gate.play("a", [0], "one")
        gate.play("a", [1], "two")
        agree(gate, "one")
        gate.metrics(1)
        assert not agree(gate, "two")["pending"]
        gate.play("b", [0, 1], "one")
        agree(gate, "one")
        assert problems(gate.rows(2)) == ["b", "b"]


def test_a_client_that_agreed_sees_the_update_though_claims_never_stop(tmp_path):
    with served(
        tmp_path, "gateway.collection=any_client_agree_sync_weight", "rollout.max_staleness=2"
    ) as gate:
        gate.play("a", [0, 1])
        agree(gate, "a")
        gate.rows(1)
        assert gate.pool()["engine_status"] == "ENGINE.WEIGHT_SYNCING"
        assert gate.try_claim()["success"] and gate.pool()["engine_status"] == "ENGINE.ROLLING"


def test_a_mix_does_not_wait_for_a_task_whose_clients_have_all_gone(tmp_path):
    with served(tmp_path, *TWO, "gateway.client_timeout_seconds=1") as gate:
        gate.claim("dies", task="slow", discard_episode_timeout=0.5)
        for problem in "abcd":
            gate.play(problem, [0, 1], task="fast")
        assert problems(gate.rows(2)) == list("ccdd")


def test_one_evaluation_stays_together_while_training_goes_on(tmp_path):
    with served(tmp_path) as gate:
        for step in (1, 2):
            gate.play(f"e{step}", [step], episode_type="eval", evaluates_step=0)
            for problem in "ab":
                gate.play(problem, [0, 1])
            gate.metrics(step)
    assert problems(gate.rows(0, "eval")) == ["e1", "e2"] and gate.metrics(0)["eval/score"] == 1.5


@pytest.mark.parametrize("mode", ["train", "collect"])
def test_a_pause_in_the_wait_for_a_batch_saves_what_has_come(tmp_path, mode):
    settings = (f"mode={mode}", "run.save_every=1")
    with pytest.raises(pause.Paused), served(tmp_path, *settings) as gate:
        for problem in "abc":
            gate.play(problem, [0, 1])
        gate.play("e", [1], episode_type="eval")
        pause.requested.set()
        gate.ended.exception()
        pause.requested.clear()
    assert gate.metrics(1)["eval/score"] == 1
    with served(tmp_path, *settings) as gate:
        gate.play("d", [0, 1])
        assert problems(gate.rows(2)) == list("ccdd")


def test_the_pool_has_what_agentjets_throttle_reads_and_a_restart_is_refused_with_a_reason(
    tmp_path,
):
    with served(tmp_path) as gate:
        gate.say(claim := gate.claim("me"))
        gate.end(claim, "p")
        assert gate.pool()["running_episode_details"] == {}
        other = gate.claim("you", throttle_policy={"current_task_id": "q"})
        pool = gate.pool()
        assert pool["completed_tasks_client_uuids"] == {"p": ["me"]}
        assert pool["completed_tasks_details"] == {"p": [claim["episode_uuid"]]}
        assert pool["task_expected_num_repeat"] == 2
        assert pool["running_episode_details"][other["episode_uuid"]]["optional_task_id"] == "q"
        buffer = gate.post("get_episode_buffer")
        assert [one["client_uuid"] for one in buffer.json()["buffer"]] == ["you"]
        assert other["openai_api_key"] not in buffer.text
        gate.end(other, route="abort_episode")
        assert gate.pool()["running_episode_details"] is None
        folder = gate.http.get("/get_server_experiment_dir").json()["server_experiment_dir"]
        assert folder == str(tmp_path)
        for route in ("start_engine", "stop_engine", "sync_train_config"):
            answer = gate.post(route)
            assert answer.status_code == 403 and "force_restart" in answer.json()["detail"]


def test_a_late_episode_does_not_replace_a_closed_evaluation(tmp_path):
    with served(tmp_path, "run.steps=8") as gate:
        for step in range(6):
            gate.play(f"e{step}", [1], episode_type="eval")
            for problem in "ab":
                gate.play(problem, [0, 1])
            gate.metrics(step + 1)
        late = gate.claim(episode_type="eval", evaluates_step=0)
        gate.say(late)
        assert "is closed" in gate.end(late, "late", 0).json()["reason"]
    assert problems(gate.rows(0, "eval")) == ["e0"] and gate.metrics(0)["eval/score"] == 1


def test_an_episode_ends_as_context_full_only_if_no_reply_follows_its_overflow(tmp_path):
    too_long = [{"role": "user", "content": "x" * 5000}]
    with served(tmp_path) as gate:
        for problem, recovers in (("p", False), ("p", False), ("q", True), ("q", True)):
            gate.say(claim := gate.claim())
            gate.say(claim, too_long)
            if recovers:
                gate.say(claim)
            gate.end(claim, problem)
        assert gate.metrics(1)["train/context_full_episodes"] == 2
        ends = {(row["problem_id"], row["end_reason"]) for row in gate.rows(1)}
    assert ends == {("p", "context_full"), ("q", "terminated")}


def test_an_evaluation_by_later_weights_than_its_steps_gets_a_warning(tmp_path, capsys):
    with served(tmp_path) as gate:
        for step in (1, 2):
            if step == 2:
                gate.play("held out", [1], episode_type="eval", evaluates_step=0)
            gate.play("p", [0, 1])
            gate.play("q", [0, 1])
            gate.metrics(step)
        gate.rows(0, "eval")
    assert "evaluation of step 0 has replies by the weights of step 1" in capsys.readouterr().err


def test_an_evaluation_that_loses_an_episode_gets_a_warning(tmp_path, capsys):
    with served(tmp_path) as gate:
        gate.end(gate.claim(episode_type="eval"), route="abort_episode")  # It had not begun.
        assert "leaves out" not in capsys.readouterr().err
        gate.say(claim := gate.claim(episode_type="eval"))
        gate.end(claim, route="abort_episode")
    assert "the evaluation of step 0 leaves out an episode" in capsys.readouterr().err


def test_each_task_has_pass_rates_up_to_its_own_repeats(tmp_path):
    with served(tmp_path, *TWO) as gate:
        gate.play("held out", [0, 1], task="fast", episode_type="eval")
        gate.play("held out", [1], task="slow", episode_type="eval")
        for task in ("fast", "slow"):
            gate.play("p", [0, 1], task=task)
        gate.metrics(1)
        gate.rows(0, "eval")
    assert {name for name in gate.metrics(0) if "pass@2" in name} == {"eval/fast/pass@2"}


def test_an_episode_that_ends_too_late_is_no_dropped_group(tmp_path):
    with served(tmp_path, *TWO, "rollout.task_timeout_seconds=0.5") as gate:
        gate.say(late := gate.claim(task="slow"))
        for problem in "ab":
            gate.play(problem, [0, 1], task="fast")
        gate.metrics(1)
        assert "too old" in gate.end(late).json()["reason"]
        for problem in "cd":
            gate.play(problem, [0, 1], task="fast")
        metrics = gate.metrics(2)
    assert (metrics["gateway/late_episodes"], metrics["groups/dropped"]) == (1, 0)
