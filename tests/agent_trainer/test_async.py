"""Whole runs in which sampling goes on beside, or between, the updates."""

import contextlib
import json
import signal
import subprocess

import psutil
import pytest

from agent_trainer.commands import run
from agent_trainer.data.problems import Problems
from tests.helpers import MAIN, jsonl, toy_config, toy_settings, train
from tests.processes import addresses, is_loopback, named, survivors, wait_for_file

BRIEF = ["rollout.episodes_per_group=2", "rollout.groups_per_step=2", "rollout.max_turns=1"]
BRIEF += ["rollout.max_reply_tokens=6"]


def turns(folder, steps):
    return [row for step in steps for row in jsonl(folder / "traj" / f"{step}.jsonl")]


def trained_problems(folder, steps):
    return sorted(
        {r["group_id"]: r["problem_id"] for r in turns(folder, range(1, steps + 1))}.values()
    )


def first_problems(count):
    problems = Problems([{"id": f"p{n}"} for n in range(60)], 0, 0)
    return [problems.training(index).id for index in range(count)]


@pytest.mark.parametrize("carry", [True, False])
def test_stale_data_keeps_to_its_bound_and_is_weighed(tmp_path, warm_model, carry):
    settings = ["rollout.max_staleness=2", f"rollout.carry_episodes={carry}", "run.steps=6"]
    settings += ["rollout.max_concurrent_episodes=20", "run.eval_every=4", "eval.capacity_share=1"]
    train(tmp_path, f"model.path={warm_model}", "rollout.max_turns=6", *settings)
    metrics, versions = jsonl(tmp_path / "metrics.jsonl")[1:], {}
    for row in turns(tmp_path, range(1, 7)):
        assert 0 <= row["step"] - 1 - row["weight_version"] <= 2
        versions.setdefault(row["group_id"], set()).add(row["weight_version"])
    assert sorted(map(int, versions)) == list(range(18))
    assert any(len(own) > 1 for own in versions.values()) == carry
    assert 0 < max(row["staleness/max"] for row in metrics) <= 2
    assert min(row["mismatch/effective_share"] for row in metrics) < 0.9999
    assert max(row["sampler/logprob_max_diff"] or 0 for row in metrics) < 1e-3
    assert sum(row["groups/aborted"] for row in metrics) > 0
    assert {row["weight_version"] for row in jsonl(tmp_path / "eval" / "4.jsonl")} == {4}


def test_oversampling_trains_without_the_slow_problem_and_counts_it(tmp_path, warm_model):
    slow = first_problems(1)[0]
    settings = [f"env.gate={tmp_path / 'never'}", f"env.slow={slow}", "rollout.oversampling=1.5"]
    settings += [f"model.path={warm_model}"]
    folder = run(
        toy_config("Paced", *BRIEF, *settings, "run.steps=4", f"run.dir={tmp_path / 'run'}")
    )
    metrics = jsonl(folder / "metrics.jsonl")[1:]
    assert [row["groups/dropped"] for row in metrics] == [0, 0, 1, 0]
    assert {(r["groups/expired"], r["groups/completed"], r["staleness/max"]) for r in metrics} == {
        (1, 2, 0)
    }
    assert slow not in trained_problems(folder, 4)


def test_a_fork_plays_the_buffers_problems_again(tmp_path):
    settings = [*BRIEF, "rollout.max_staleness=2", "run.keep_every=1", "run.save_every=1"]
    run(toy_config("Lottery", *settings, "run.steps=4", f"run.dir={tmp_path / 'a'}"))
    origin = tmp_path / "a" / "checkpoints" / "step_1"
    assert json.loads((origin / "buffer.json").read_text())["supplies"]["custom"]["finished"]
    fork = [f"run.fork_from={origin}", "run.steps=3", f"run.dir={tmp_path / 'b'}"]
    rows = turns(run(toy_config("Lottery", *BRIEF, *fork)), [2, 3])
    assert {row["step"] - row["weight_version"] for row in rows} == {1}
    before = {row["group_id"] for row in turns(tmp_path / "a", [1])}
    assert before | {row["group_id"] for row in rows} == set("012345")


@pytest.fixture
def launch(tmp_path, warm_model):
    started = []

    def start(*overrides):
        settings = [*toy_settings("Paced"), *BRIEF, "cluster=ray", f"run.dir={tmp_path / 'run'}"]
        settings += [f"model.path={warm_model}"]
        started.append(
            psutil.Popen([*MAIN, *settings, *overrides], stderr=subprocess.PIPE, text=True)
        )
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.slow
def test_killed_samplers_are_replaced_and_no_step_is_lost(tmp_path, launch):
    folder = tmp_path / "run"
    settings = ["cluster.samplers=2", "rollout.max_staleness=2", "rollout.publish_every=2"]
    process = launch(*settings, "rollout.max_reply_tokens=150", "run.steps=12")
    wait_for_file(folder / "traj" / "2.jsonl", process)
    children = process.children(recursive=True)
    assert all(map(is_loopback, addresses([process, *children])))
    first, _ = named(children, "ray::_SamplerActor")
    first.kill()
    errors = process.communicate()[1]
    assert process.returncode == 0 and "starting another" in errors, errors
    metrics = jsonl(folder / "metrics.jsonl")[1:]
    assert [row["step"] for row in metrics] == list(range(1, 13))
    assert {row["groups/completed"] for row in metrics} == {2}
    assert metrics[-1]["sampler/restarts"] == 1
    assert max(row["staleness/max"] for row in metrics) == 2
    assert {row["weight_version"] % 2 for row in turns(folder, range(1, 13))} == {0}
    assert trained_problems(folder, 12) == sorted(first_problems(24))
    assert not survivors(children)


@pytest.mark.slow
def test_a_driver_killed_while_one_slow_episode_runs_loses_no_problem(tmp_path, launch):
    folder, gate = tmp_path / "run", tmp_path / "gate"
    settings = ["cluster.samplers=1", "rollout.max_staleness=3", "run.steps=8", "run.save_every=1"]
    settings += [f"env.gate={gate}", f"env.slow={first_problems(1)[0]}"]
    process = launch(*settings)
    wait_for_file(folder / "checkpoints" / "step_3", process)  # Step 4 has to wait for it.
    children = process.children(recursive=True)
    agents = named(children, "Agent")  # Ray's two would take a minute to notice.
    process.send_signal(signal.SIGKILL)
    process.wait()
    for agent in agents:
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()
    saved = json.loads((folder / "checkpoints" / "step_3" / "buffer.json").read_text())
    assert 0 in [job["index"] for job in saved["supplies"]["custom"]["unfinished"]]
    gate.touch()
    assert launch(*settings).wait() == 0
    assert trained_problems(folder, 8) == sorted(first_problems(16))
    assert max(row["staleness/max"] for row in jsonl(folder / "metrics.jsonl")[1:]) <= 3
    assert not survivors(children)


@pytest.mark.slow
def test_two_learners_with_lora_feed_a_sampler_in_a_synchronous_run(tmp_path):
    settings = ["cluster=ray", "cluster.learners=2", "cluster.samplers=1", "model.lora.rank=2"]
    settings += ["optim.lr=0.05", "correction.veto=[0.5,2]", "run.steps=3", f"run.dir={tmp_path}"]
    metrics = jsonl(run(toy_config("Lottery", *BRIEF, *settings)) / "metrics.jsonl")[1:]
    assert all(row["train/grad_norm"] > 0 and row["staleness/max"] == 0 for row in metrics)
    assert max(row["sampler/logprob_max_diff"] for row in metrics) < 1e-3
