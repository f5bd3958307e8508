import itertools
import os
import shutil
import signal
import subprocess
import time

import pytest

from agent_trainer import cli, pause
from agent_trainer.commands import run
from agent_trainer.errors import UserError
from agent_trainer.store.checkpoints import list_checkpoints
from agent_trainer.training import warm_start
from tests.helpers import MAIN, SMALL, contents, differing, jsonl, toy_config, train, weights

EVERYTHING = ["algo=ppo", "algo.kl_coef=0.01", "optim.schedule=cosine", "optim.decay_steps=5"]


@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_the_same(tmp_path, warm_model):
    settings = [
        f"model.path={warm_model}",
        *EVERYTHING,
        "run.steps=8",
        "run.save_every=2",
        "run.eval_every=3",
    ]
    train(tmp_path / "alone", *settings)
    killed = tmp_path / "killed"
    # While a checkpoint is half written, and when a step is on record but not yet saved.
    for sign in (".staging/*/optimizer/*", "traj/5.jsonl"):
        process = subprocess.Popen([*MAIN, *SMALL, *settings, f"run.dir={killed}"])
        while process.poll() is None and not has(killed, sign):
            time.sleep(0.001)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    train(killed, *settings)
    assert not differing(tmp_path / "alone", killed)


def has(folder, pattern):
    try:
        return any(folder.glob(pattern))
    except FileNotFoundError:  # It was moved while we looked.
        return False


@pytest.mark.slow
@pytest.mark.parametrize("rank", [0, 2])
def test_a_stop_before_any_write_is_survived(tmp_path, monkeypatch, rank):
    """Go on from the folder as it stood before each rename, in the warm start too."""
    monkeypatch.setattr(warm_start, "_MIN_SECONDS_BETWEEN_SAVES", -1)
    monkeypatch.setattr(warm_start, "_TIME_PER_SAVING_TIME", -1)
    settings = [
        "algo=ppo",
        "warm_start.steps=2",
        "run.save_every=1",
        "run.keep_last=1",
        "run.eval_every=2",
    ]
    settings += [
        "rollout.max_reply_tokens=8",
        "rollout.groups_per_step=1",
        "eval.episodes=2",
        "env.length=1",
    ]
    settings += [f"model.lora.rank={rank}", "algo.kl_coef=0.1"]
    folder, snapshots, numbers = tmp_path / "run", [], itertools.count()

    def after_a_snapshot(original):
        def call(*args, **kwargs):
            snapshots.append(shutil.copytree(folder, tmp_path / str(next(numbers))))
            return original(*args, **kwargs)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "rename"):
            patch.setattr(os, name, after_a_snapshot(getattr(os, name)))
        run(toy_config("Taught", *settings, f"run.dir={folder}"))
    assert len(snapshots) > 12 and any(
        has(snapshot, "checkpoints/warm_1") for snapshot in snapshots
    )
    for snapshot in snapshots:
        run(toy_config("Taught", *settings, f"run.dir={snapshot}"))
        assert not differing(folder, snapshot)


def test_extending_equals_one_long_run_across_an_epoch_boundary(tmp_path):
    settings = [*EVERYTHING, "run.save_every=2", "rollout.max_reply_tokens=4"]
    for name, steps in (("long", 4), ("extended", 2), ("extended", 4)):
        run(toy_config("Listed", *settings, f"run.dir={tmp_path / name}", f"run.steps={steps}"))
    assert not differing(tmp_path / "long", tmp_path / "extended")
    rows = [
        row
        for step in range(1, 5)
        for row in jsonl(tmp_path / "extended" / "traj" / f"{step}.jsonl")
    ]
    problems = list({row["group_id"]: row["problem_id"] for row in rows}.values())
    assert (len(problems), len(set(problems[:7])), len(set(problems[7:]))) == (12, 7, 5)


def test_a_fork_carries_optimizer_critic_data_position_and_reference(tmp_path, warm_model):
    settings = [f"model.path={warm_model}", *EVERYTHING, "run.steps=3", "run.save_every=1"]
    train(tmp_path / "parent", *settings)
    moved = shutil.copytree(tmp_path / "parent" / "checkpoints" / "step_2", tmp_path / "moved")
    train(tmp_path / "same", *settings, f"run.fork_from={moved}")
    train(tmp_path / "other", *settings, f"run.fork_from={moved}", "algo.kl_coef=0.5")
    assert (
        weights(tmp_path / "parent", 3)
        == weights(tmp_path / "same", 3)
        != weights(tmp_path / "other", 3)
    )
    assert (
        contents(tmp_path / "same")["traj/3.jsonl"] == contents(tmp_path / "parent")["traj/3.jsonl"]
    )
    with pytest.raises(UserError, match="no RL checkpoint"):
        train(tmp_path / "bad", f"run.fork_from={tmp_path / 'absent'}")


def test_a_finished_run_is_left_as_it_is(tmp_path, capsys):
    train(tmp_path, "run.steps=1")
    before = contents(tmp_path)
    train(tmp_path, "run.steps=1")
    assert "A higher run.steps extends it" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"run\.seed was 0, now 1"):
        train(tmp_path, "run.seed=1")
    assert contents(tmp_path) == before
    shutil.rmtree(tmp_path / "checkpoints")
    with pytest.raises(UserError, match="other settings"):
        train(tmp_path, "run.seed=1")


def test_checkpoints_that_were_to_stay_survive_a_later_command(tmp_path):
    settings = ["run.save_every=1", "run.keep_last=1", "rollout.max_reply_tokens=2"]
    train(tmp_path, *settings, "run.steps=3", "run.keep_every=2")
    train(tmp_path, *settings, "run.steps=5")
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == [
        "step_2",
        "step_5",
    ]


def test_a_schedulers_warning_saves_at_every_kind_of_step_boundary(tmp_path, monkeypatch):
    settings = [*SMALL, "algo=ppo", "warm_start.steps=2", "run.save_every=0", "run.keep_last=1"]
    assert cli.main([*settings, f"run.dir={tmp_path / 'alone'}"]) == 0
    listen, saved = pause.listen, []
    monkeypatch.setattr(pause, "listen", lambda: (listen(), signal.raise_signal(signal.SIGUSR1)))
    while cli.main([*settings, f"run.dir={tmp_path / 'paused'}"]) == pause.EXIT_CODE:
        saved.append(list_checkpoints(tmp_path / "paused")[-1].folder.name)
    pause.requested.clear()
    assert saved == ["warm_1", "warm_2", "step_0", "step_1"]
    assert weights(tmp_path / "alone", 2) == weights(tmp_path / "paused", 2)


def test_a_fork_warns_of_evaluating_what_its_parent_trained_on(tmp_path, capsys):
    short = "rollout.max_reply_tokens=2", "eval.episodes=2", "run.eval_every=1"
    parent = run(toy_config("Listed", *short, "run.steps=1", f"run.dir={tmp_path / 'parent'}"))
    fork = (*short, f"run.fork_from={parent}", f"run.dir={tmp_path / 'fork'}")
    with pytest.raises(UserError, match=r"give model\.path="):
        run(toy_config("Listed", *fork, "mode=eval"))
    run(toy_config("Listed", *fork, "eval.episodes=3", "warm_start.steps=5"))
    warnings = capsys.readouterr().err
    assert "only the first 2 of custom were held out" in warnings
    assert "a fork takes no warm start, although warm_start.steps was 0, now 5" in warnings
    anew = (*short, f"model.path={parent}", f"run.dir={tmp_path / 'anew'}", "run.steps=0")
    run(toy_config("Listed", *anew, "eval.episodes=3"))
    assert "only the first 2 of custom were held out" in capsys.readouterr().err
