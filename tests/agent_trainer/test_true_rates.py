"""Episodes cannot touch each other, and a rate says what it leaves out."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import torch

import agent_trainer as at
from agent_trainer import console
from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.errors import UserError
from agent_trainer.evaluation.cautions import Cautions
from agent_trainer.evaluation.evaluator import against_baselines, measure
from agent_trainer.evaluation.metrics import episode_metrics
from analysis.cli import main as analysis
from analysis.report.page import render
from analysis.runs import LeftOut, Run
from tests.careless_envs import draws
from tests.helpers import ROWS, SMALL_BASE, episode, jsonl, small_settings, toy_config
from tests.scripted import play_rows

RAW = ("rollout.reply_format=raw", "rollout.require_think=false", "rollout.max_reply_tokens=2")


def careless(name, folder, *overrides):
    own = ("env=custom", f"env.id=tests.careless_envs:{name}", f"run.dir={folder}")
    return run(load_config(small_settings(*own, *overrides)))


def evaluated(name, folder, *overrides):
    folder = careless(name, folder, "mode=eval", "eval.agent=random", *overrides)
    return jsonl(folder / "metrics.jsonl")[-1], jsonl(folder / "eval" / "0.jsonl")


def test_each_episode_has_its_own_problem_and_arguments(tmp_path):
    metrics, _ = evaluated("Popping", tmp_path, "env.stock=[1]", "eval.repeats=4")
    assert (metrics["eval/success"], metrics["eval/episodes"]) == (0, 32)


def test_a_reward_that_changes_a_column_changes_no_later_episode(tmp_path):
    def popping(completions, left, **columns):
        return [float(bool(own and own.pop())) for own in left]

    rows = [{"prompt": f"Say {n}.", "left": [1]} for n in range(2)]
    settings = [*SMALL_BASE, "run.eval_every=0", f"run.dir={tmp_path}"]
    trained = at.train(*settings, dataset=rows, rewards=[popping])
    assert [row["train/score"] for row in trained.metrics if row["step"]] == [1, 1]


@pytest.mark.parametrize(
    "setup",
    ["Dice", "AsyncDice", "Dice env.own_process=true eval.episodes=2", "Dice env.seconds=0.1"],
)
def test_a_seed_gives_the_draws_that_it_gives_alone(tmp_path, setup):
    name, *overrides = setup.split()
    _, rows = evaluated(name, tmp_path, *overrides)
    for seed in {row["reset_seed"] for row in rows}:
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        shown = [row["input"] for row in rows if row["reset_seed"] == seed]
        assert shown == [draws() for _ in range(3)]


def test_a_users_file_named_like_our_package_keeps_its_own_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "envs.py").write_text("from tests.careless_envs import Dice\n")
    _, named_like_ours = evaluated("Dice", tmp_path / "one", "env.id=envs.py:Dice")
    _, expected = evaluated("Dice", tmp_path / "two")
    assert [row["input"] for row in named_like_ours] == [row["input"] for row in expected]


@pytest.mark.parametrize("mode", ["train", "check"])
@pytest.mark.parametrize(("name", "warnings"), [("Unseeded", 1), ("Dice", 0)])
def test_a_group_of_several_problems_gets_one_warning(tmp_path, capsys, mode, name, warnings):
    careless(name, tmp_path, *RAW, f"mode={mode}")
    assert capsys.readouterr().err.count("a group does not hold one problem") == warnings


@pytest.mark.parametrize("value", ["fraction", "text", "two", "undefined"])
def test_a_success_that_is_neither_true_nor_false_is_an_error(tmp_path, value):
    with pytest.raises(UserError, match=r'info\["success"\]=.*neither True'):
        evaluated("Claiming", tmp_path, f"env.value={value}")


@pytest.mark.parametrize(("value", "rate"), [("one", 1), ("zero", 0), ("numpy", 1), ("tensor", 0)])
def test_zero_and_one_are_valid_in_any_type(tmp_path, value, rate):
    assert evaluated("Claiming", tmp_path, f"env.value={value}")[0]["eval/success"] == rate


def test_failed_episodes_stand_beside_every_rate_and_pick_no_checkpoint(tmp_path, capsys):
    folder = careless("CrashingLate", tmp_path / "run", *RAW, "run.steps=1", "run.eval_every=1")
    metrics, left_out = jsonl(folder / "metrics.jsonl")[-1], str(LeftOut(4, 0.25, 0.75))
    names = ("success", "failed_episodes", "success_min", "success_max")
    for agent in ("", "random_"):
        assert [metrics[f"eval/{agent}{name}"] for name in names] == [0.5, 4, 0.25, 0.75]
    rates = [line for line in capsys.readouterr().out.splitlines() if "50.0% [" in line]
    assert len(rates) >= 5 and all(left_out in line for line in rates)

    state = json.loads((folder / "checkpoints" / "step_1" / "state.json").read_text())
    assert state["eval_success"] is None

    page = render(folder)
    assert page.count(left_out) == 3 and "8 held-out episode(s) failed" in page
    analysis(["compare", str(folder), "--out", str(tmp_path / "plot.png")])
    assert capsys.readouterr().out.count(left_out) == 2
    analysis(["map", str(folder / "eval")])
    assert "4 at step 0, 4 at step 1" in capsys.readouterr().out


def test_the_range_is_derived_for_a_run_that_stored_none(tmp_path):
    row = {"step": 3, "eval/success": 1.0, "eval/episodes": 11, "eval/failed_episodes": 9}
    assert Run(tmp_path, {}, [row], {}).left_out("eval/success") == {3: LeftOut(9, 0.55, 1)}


def test_a_lone_surrogate_fails_only_its_episode(tmp_path):
    folder = careless("HalfAnEmoji", tmp_path, *RAW, "run.steps=1", "run.eval_every=1")
    errors = {row["reset_seed"]: row["error"] for row in jsonl(folder / "eval" / "1.jsonl")}
    assert [seed for seed, error in errors.items() if error] == [1, 5]
    assert r"cannot encode '\ud83d'" in errors[1]


@pytest.mark.parametrize(("context", "trimmed"), [(60, 12), (4096, 0)])
def test_trimmed_prompts_and_cut_off_replies_are_counted_with_one_warning_each(
    tmp_path, capsys, context, trimmed
):
    settings = ["env.length=12", "rollout.max_turns=12", "rollout.history_turns=null", *RAW]
    settings += [f"rollout.max_context_tokens={context}", f"run.dir={tmp_path}"]
    metrics = jsonl(run(toy_config("Lottery", *settings)) / "metrics.jsonl")[-1]
    assert metrics["train/trimmed_episodes"] == trimmed and metrics["train/cut_off_share"] > 0
    warnings = capsys.readouterr().err
    assert warnings.count("lost their oldest turns") == bool(trimmed)
    assert warnings.count("cut off at their token limit") == 1


def success_of(*settings):
    folder = run(load_config(["mode=eval", "log.report=false", *settings]))
    return jsonl(folder / "metrics.jsonl")[-1]["eval/success"]


READS_A_KEY = """
from pathlib import Path
from tests.toy_envs import Taught

class Keyed(Taught):
    def step(self, action):
        return "", 0.0, True, False, {"success": Path("key.txt").read_text() == "right"}
"""


def test_an_evaluation_is_played_again_after_its_data_or_code_was_corrected(
    tmp_path, in_tmp_path, capsys
):
    (tmp_path / "keyed.py").write_text(READS_A_KEY)
    settings = ("env=custom", "env.id=keyed.py:Keyed", "eval.agent=random", "eval.episodes=2")
    for key, rate, is_played in [("wrong", 0, True), ("wrong", 0, False), ("right", 1, True)]:
        (tmp_path / "key.txt").write_text(key)
        assert success_of(*settings) == rate
        assert ("evaluation is done" in capsys.readouterr().out) != is_played


def test_an_evaluation_is_played_again_after_the_answers_were_corrected(tmp_path, in_tmp_path):
    settings = ("env=maths", "env.data=p.csv", "eval.agent=optimal", "eval.episodes=1")
    for answer in ("3", "4"):
        (tmp_path / "p.csv").write_text(f"problem,answer\n2 + 2?,{answer}\n3 + 3?,6\n")
        success_of(*settings)
        [file] = tmp_path.glob("runs/*/eval/0.jsonl")
        assert jsonl(file)[0]["action"] == answer


def test_an_evaluation_from_python_follows_a_file_that_its_reward_reads(tmp_path, in_tmp_path):
    def keyed(completions, **columns):
        with open("verdict.txt") as file:  # noqa: PTH123
            return [float(file.read())] * len(completions)

    for verdict in (0, 1):
        (tmp_path / "verdict.txt").write_text(str(verdict))
        result = at.evaluate(*SMALL_BASE, "eval.episodes=2", dataset=ROWS, rewards=[keyed])
        assert result.metrics[-1]["eval/score"] == verdict


@pytest.mark.parametrize(("test_rows", "warnings"), [(ROWS[:4], 1), (ROWS[4:8], 0)])
def test_training_on_an_evaluated_problem_is_said_once(tmp_path, capsys, test_rows, warnings):
    def length(completions):
        return [len(text) for text in completions]

    hooks = {"dataset": ROWS[:4], "eval_dataset": test_rows, "rewards": [length]}
    settings = [*SMALL_BASE, f"run.dir={tmp_path}", "log.report=true"]
    at.train(*settings, **hooks)
    assert capsys.readouterr().err.count("which its evaluation also has") == warnings
    run = at.train(*settings, "run.steps=3", **hooks)
    assert [row["groups/also_evaluated"] for row in run.metrics[1:]] == [2 * warnings] * 3
    assert capsys.readouterr().out.count("held out: 6 training group(s)") == warnings
    assert (tmp_path / "report.html").read_text().count("had an evaluated problem") == warnings


@pytest.mark.parametrize(("later", "hints"), [(0.25, 1), (0.5, 0)])
def test_a_run_that_did_not_improve_points_to_the_how_to(tmp_path, capsys, later, hints):
    score = [0.25]

    def judged(completions):
        return score * len(completions)

    settings = [*SMALL_BASE, f"run.dir={tmp_path}"]
    hooks = {"dataset": ROWS[:4], "eval_dataset": ROWS[4:8], "rewards": [judged]}
    at.train(*settings, "run.steps=0", **hooks)
    assert "nor the score rose" not in capsys.readouterr().out
    score[0] = later
    at.train(*settings, **hooks, resume=True)
    assert capsys.readouterr().out.count("nor the score rose") == hints


def test_pass_at_k_keeps_a_problem_that_lost_an_attempt_to_an_error():
    won, lost = episode("w", [1], success=True), episode("l", [0], success=False)
    broken = episode("b", [], end_reason="env_timeout", error="too slow")
    groups = [at.Group("0", "t", (won,) * 4), at.Group("1", "t", (lost, lost, lost, broken))]
    metrics = measure(groups, {}, 4, lambda task: True)
    assert [metrics[f"pass@{k}"] for k in (1, 2, 4)] == [0.5] * 3


def test_a_player_that_never_wins_a_task_of_silent_losses_has_lost_it():
    def played(**wins):
        return [
            at.Group(task, task, (episode(task, [0], success=won or None),))
            for task, won in wins.items()
        ]

    good, poor = played(easy=True, hard=True), played(easy=True, hard=False)
    ahead = against_baselines(good, {"bare": poor}, 1, ()).metrics
    behind = against_baselines(poor, {"bare": good}, 1, ()).metrics
    names = ("eval/success", "eval/bare_success", "eval/lift_over_bare")
    assert [ahead[name] for name in names] == [1, 0.5, 0.5]
    assert [behind[name] for name in names] == [0.5, 1, -0.5]


def test_losses_that_only_the_random_agent_reveals_are_in_the_rows_too(tmp_path):
    folder = careless("OnlyWins", tmp_path, "mode=eval", "eval.episodes=16", *RAW)
    metrics = jsonl(folder / "metrics.jsonl")[-1]
    assert metrics["eval/success"] == 0 < metrics["eval/random_success"] < 1
    assert {row["success"] for row in jsonl(folder / "eval" / "0.jsonl")} == {False}


def test_a_short_list_is_evaluated_in_whole_passes(tmp_path):
    _, rows = evaluated("Popping", tmp_path, "eval.episodes=20")
    assert Counter(row["problem_id"] for row in rows) == {str(n): 2 for n in range(8)}


def test_a_clear_fall_of_held_out_success_is_called_one(tmp_path, capsys):
    def fading(completions, trainer_state, **columns):
        return [float(trainer_state.global_step == 0)] * len(completions)

    settings = [*SMALL_BASE, "run.steps=1", "eval.episodes=16", f"run.dir={tmp_path}"]
    at.train(*settings, dataset=ROWS[:4], eval_dataset=ROWS[4:20], rewards=[fading])
    assert "Success fell" in capsys.readouterr().out


def test_a_task_that_reports_success_only_at_some_steps_gets_one_warning(caplog):
    cautions = Cautions()
    for hard in (None, None, 0.3, None):
        rates = {"easy": 0.6, "hard": hard, "unscored": None}
        cautions.give(
            {f"eval/{task}/episodes": 10 for task in rates}
            | {f"eval/{task}/success": rate for task, rate in rates.items()}
        )
    assert len(caplog.records) == 1 and "eval/hard/success" in caplog.text


def test_a_step_line_names_the_unjudged_episodes(capsys):
    metrics = {"step": 1, "train/success": 0.9, "train/unjudged_episodes": 90}
    console.say_step(metrics, 1, [], console.Labels())
    assert "without 90 unjudged" in capsys.readouterr().out


def test_the_good_calls_of_a_users_own_rollout_count_as_valid():
    def add(a: int) -> int:
        """Adds one.

        Args:
            a: A number.
        """

    async def play(problem, policy):
        await policy.chat(problem["prompt"], [add])
        return 0.0

    good = '<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>'
    limits = ["rollout.max_reply_tokens=200", "rollout.max_context_tokens=4000"]
    group = play_rows([good, good, "<tool_call>{add"], *limits, rollout=play)
    assert episode_metrics([group])["invalid_share"] == pytest.approx(1 / 3)
