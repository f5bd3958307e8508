import statistics
from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from agent_trainer.algo.filters import filter_groups
from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.errors import UserError
from agent_trainer.evaluation.intervals import pass_at_k
from agent_trainer.training.scoring import Algorithm, score_groups
from tests.helpers import ROOT, SMALL, differing, group, jsonl, small_config, wait

BASE = [setting for setting in SMALL if not setting.startswith("env.")]


def task(name, *keys):
    return [f"tasks.{name}.{key}" for key in keys]


def toy(name, kind, *keys):
    return task(name, "env=custom", f"env_args.id={ROOT / 'tests' / 'toy_envs.py'}:{kind}", *keys)


def go(folder, *overrides):
    return run(load_config([*BASE, "rollout.max_reply_tokens=12", f"run.dir={folder}", *overrides]))


def test_a_tasks_keys_win_over_its_preset_and_leak_nowhere():
    settings = task("a", "env=bandit") + task("b", "env=sokoban_brief", "env_args.size=6")
    settings += task("c", "env=bandit", "rollout.max_turns=4") + task("d", "env=sokoban")
    config = load_config([*settings, "rollout.max_turns=9"])
    assert [own.rollout.max_turns for own in config.mix.values()] == [1, 9, 4, 9]
    assert [own.env_args.args.get("size") for own in config.mix.values()] == [None, 6, None, 5]
    assert list(load_config(["experiment=cocktail", "tasks.lake=null"]).mix) == [
        "sokoban",
        "bandit",
    ]


def test_an_experiments_env_keys_beside_a_mix_are_an_error():
    with pytest.raises(UserError, match="no effect beside a mix"):
        load_config(["experiment=bandit_smollm2", "tasks.a.env=bandit"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.bandti=null", "no task bandti to take out. Did you mean bandit"),
        ("tasks.lake.size=4", "Did you mean tasks.lake.env_args.size"),
        ("rollout.oversampling=0.5", "^rollout.oversampling"),
    ],
)
def test_a_mistake_in_a_mix_names_its_own_key(override, message):
    with pytest.raises(UserError, match=message):
        load_config(["experiment=cocktail", override])


def test_a_task_with_no_weight_stays_out_of_the_warm_start(tmp_path):
    settings = toy("trained", "Lottery") + task("watched", "env=bandit", "weight=0")
    with pytest.raises(UserError, match=r"needs teacher\(\), which trained does not have"):
        go(tmp_path, *settings, "warm_start.steps=1")


def test_a_mix_follows_its_schedule_reports_by_task_and_resumes_exactly(tmp_path, capsys):
    settings = toy("fading", "Taught", "weight=3", "schedule=linear", "final_weight=0")
    settings += task("fading", "schedule_steps=3", "rollout.max_turns=1")
    settings += toy("steady", "Lottery", "rollout.episodes_per_group=2")
    settings += task("watched", "env=bandit", "weight=0")
    settings += ["rollout.groups_per_step=6", "warm_start.steps=3", "run.eval_every=2"]
    whole = go(tmp_path / "whole", *settings, "run.steps=4")
    assert "held-out problems of watched" in capsys.readouterr().out
    go(tmp_path / "parts", *settings, "run.steps=2")
    different = differing(whole, go(tmp_path / "parts", *settings, "run.steps=4"))
    assert not [name for name in different if "step_2" not in name]

    metrics = jsonl(whole / "metrics.jsonl")[1:]
    sizes = [
        (row["train/fading/episodes"] / 4, row["train/steady/episodes"] / 2) for row in metrics
    ]
    assert sizes == [(4, 2), (3, 3), (0, 6), (0, 6)]
    last = metrics[-1]
    assert last["train/watched/success"] is None and last["eval/steady/success"] is None
    assert 0 < last["eval/watched/random_success"] < 1 and last["eval/episodes"] == 24
    assert (metrics[0]["train/fading/turns"], metrics[0]["train/steady/turns"]) == (1, 3)
    rows = [row for file in whole.glob("*/*.jsonl") for row in jsonl(file)]
    assert max(Counter((row["episode_id"], row["turn"]) for row in rows).values()) == 1


def test_a_stuck_task_does_not_block_a_run_in_lockstep(tmp_path, warm_model, capsys):
    settings = toy("stuck", "Paced", f"env_args.gate={tmp_path / 'never'}") + toy("free", "Lottery")
    settings += [
        "rollout.task_timeout_seconds=1",
        "rollout.max_concurrent_episodes=2",
        f"model.path={warm_model}",
        "rollout.episodes_per_group=2",
    ]
    metrics = jsonl(go(tmp_path / "run", *settings) / "metrics.jsonl")[1:]
    assert [row["groups/free/completed"] for row in metrics] == [3, 3]
    assert "of its groups from free" in capsys.readouterr().err


def scaled(name, scale):
    return [replace(group(f"{name}{n}", [0], [scale * n]), task=name) for n in (1, 2)]


def test_a_task_with_large_rewards_crowds_no_other_out_of_the_filter():
    config = small_config("filter.strategy=top_count").filter
    assert [own.id for own in filter_groups(scaled("a", 1) + scaled("b", 99), config)] == [
        "a2",
        "b2",
    ]


def test_the_critics_advantages_are_whitened_by_task():
    class Zero:
        async def call(self, _, samples):
            return {sample.key: np.zeros(len(sample.reply_ids)) for sample in samples}

    algo = small_config("algo=ppo").algo
    samples = wait(score_groups(scaled("a", 1) + scaled("b", 99), Algorithm.of(algo), Zero(), 0, 0))
    by_id = {sample.episode_id: sample.advantages for sample in samples}
    for name in ("1-0", "1-1", "2-1"):
        assert by_id[f"a{name}"] == pytest.approx(by_id[f"b{name}"], abs=1e-5)


@pytest.mark.parametrize(("solved", "k"), [(0, 3), (1, 1), (2, 3), (4, 3), (6, 6)])
def test_pass_at_k_is_the_mean_over_all_draws(solved, k):
    draws = combinations([True] * solved + [False] * (6 - solved), k)
    assert pass_at_k(6, solved, k) == pytest.approx(statistics.fmean(map(any, draws)))


def test_evaluation_gives_pass_at_k_by_task(tmp_path):
    settings = [*task("arms", "env=bandit"), *task("lake", "env=frozen_lake"), "eval.agent=random"]
    folder = go(tmp_path, *settings, "mode=eval", "eval.repeats=3", "eval.episodes=40")
    [row] = jsonl(folder / "metrics.jsonl")
    solved = {}
    for turn in jsonl(folder / "eval" / "0.jsonl"):
        solved.setdefault(turn["group_id"], []).append(turn["success"])
    arms = [any(own) for name, own in solved.items() if name.startswith("arms/")]
    assert row["eval/arms/pass@3"] == statistics.fmean(arms) > row["eval/arms/pass@2"]
    assert row["eval/arms/pass@1"] == pytest.approx(row["eval/arms/success"])
    assert row["eval/lake/pass@3"] == 0  # Its goal is more than three moves away.
    assert row["eval/pass@3"] == pytest.approx(row["eval/arms/pass@3"] / 2)


def test_check_shows_every_task(capsys):
    run(load_config(["experiment=cocktail", "mode=check"]))
    printed = capsys.readouterr().out
    assert all(f"prompt 1 of {name}" in printed for name in ("sokoban", "lake", "bandit"))
    assert "Step 1 of sokoban: 8 groups x 8 = 64 episodes, at most 512 turns" in printed


def test_a_task_that_is_only_evaluated_may_hold_out_all_its_problems(tmp_path):
    settings = toy("trained", "Lottery") + toy("watched", "Listed", "weight=0")
    folder = go(tmp_path, *settings, "eval.episodes=7", "run.steps=1", "run.eval_every=1")
    last = jsonl(folder / "metrics.jsonl")[-1]
    assert (last["eval/watched/problems"], last["train/watched/episodes"]) == (7, 0)
