"""Reward functions in TRL's shape."""

import asyncio
import math
import re

import numpy as np
import pytest
from trl import rewards as trl

import agent_trainer as at
from agent_trainer.chat.template import Chat
from analysis import cli as analysis
from tests.helpers import ROWS, SMALL_BASE
from tests.scripted import byte_tokenizer, play_rows
from tests.users_hooks import constant, lottery

REPLIES = [
    r"<think>Halve it.</think>\boxed{\frac{1}{2}}",
    r"It is \boxed{2}, it is 2, it is 2, it is 2, it is 2, it is 2.",
    r"\boxed{0.5}",
]


def test_trls_own_rewards_give_the_values_that_they_give_when_called_directly():
    functions = [
        trl.accuracy_reward,
        trl.think_format_reward,
        trl.reasoning_accuracy_reward,
        trl.get_soft_overlong_punishment(64, 32),
        trl.get_repetition_penalty_reward(),
    ]
    rows = [
        {
            "prompt": [{"role": "user", "content": f"Half of one, take {n}?"}],
            "solution": r"\frac{1}{2}",
        }
        for n in range(9)
    ]
    group = play_rows(REPLIES, "rollout.max_reply_tokens=99", dataset=rows, rewards=functions)
    chat, texts = Chat(byte_tokenizer()), [episode.turns[0].output for episode in group.episodes]
    direct = {
        "completions": [[{"role": "assistant", "content": text}] for text in texts],
        "completion_ids": [list(chat.written_reply(text).ids) for text in texts],
        "solution": [r"\frac{1}{2}"] * 3,
    }
    ours = zip(
        *(episode.turns[0].reward_breakdown.values() for episode in group.episodes), strict=True
    )
    assert sorted(texts) == sorted(REPLIES)
    for function, values in zip(functions, ours, strict=True):
        assert list(values) == function(**direct) and len(set(values)) > 1


def test_a_reward_gets_one_group_with_its_columns_and_cannot_change_them():
    calls = []

    async def spy(prompts, completions, answer, trainer_state, **rest):
        calls.append((prompts[:], completions[:], answer[:], trainer_state.max_steps))
        answer.clear()
        return [0] * len(completions)

    [episode, *_] = play_rows(["a", "b", "c"], rewards=[spy, spy]).episodes
    row = episode.reset_options["problem"]
    assert calls == [([row["prompt"]] * 3, ["a", "b", "c"], [row["answer"]] * 3, 2)] * 2
    assert list(episode.turns[0].reward_breakdown) == ["spy", "spy_2"]


def test_two_rewards_that_log_one_name_both_count():
    def logging(value):
        return lambda completions, log_metric: log_metric("seen", value) or [0] * len(completions)

    group = play_rows("abc", rewards=[logging(2), logging(4)])
    assert group.episodes[0].metrics["logged/seen"] == 3


def test_weights_none_and_what_a_reward_logs():
    def sometimes(completions, log_metric, log_extra):
        log_metric("seen", 2), log_metric("seen", 4)
        log_extra("upper", [text.upper() for text in completions])
        return [None, np.float32(2), True]

    group = play_rows("abc", "env.reward_weights=[0.5,3]", rewards=[constant, sometimes])
    assert [episode.score for episode in group.episodes] == [0.5, 6.5, 3.5]
    assert [episode.success for episode in group.episodes] == [True] * 3
    assert group.episodes[0].metrics == {"reward/constant": 1, "logged/seen": 3}
    assert group.episodes[1].turns[0].info == {"upper": "B"}
    decided = play_rows(
        "abc", "env.success_reward=sometimes", "env.success_at=2", rewards=[constant, sometimes]
    )
    assert [episode.success for episode in decided.episodes] == [None, True, False]


async def cancelling(completions):
    (task := asyncio.create_task(asyncio.sleep(9))).cancel()
    await task


def test_a_reward_that_meets_a_cancellation_of_its_own_fails_only_its_group():
    assert "was cancelled" in play_rows("a", rewards=cancelling).episodes[0].error


@pytest.mark.parametrize("processes", [0, 64])
def test_a_plain_reward_may_run_an_event_loop_of_its_own(processes):
    def reward(completions):
        return asyncio.run(asyncio.sleep(0, [1] * 3))

    assert len(play_rows("a", f"rollout.max_processes={processes}", rewards=reward).completed) == 3


@pytest.mark.usefixtures("in_tmp_path")
def test_success_leaves_out_what_the_deciding_reward_passed_over(capsys):
    def even(answer):
        return [None if int(text) % 2 else 1 for text in answer]

    result = at.evaluate(*SMALL_BASE, eval_dataset=ROWS, rewards=[even, constant])
    [row], printed = result.metrics, capsys.readouterr()
    assert (row["eval/success"], row["eval/unjudged_episodes"], row["eval/score"]) == (1, 20, 1.5)
    assert (
        "no value from the reward even" in printed.err and "20 episodes are unjudged" in printed.out
    )
    assert (
        analysis.main(["compare", str(result.path)]) == 0 and " 100.0 " in capsys.readouterr().out
    )


def raising(completions):
    return [1 / 0]


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (raising, "raised ZeroDivisionError"),
        (lambda completions: 1.0, "must return a list"),
        (lambda completions: [1.0], r"1 value\(s\) for 3"),
        (lambda completions: [1, math.nan, 0], "not finite"),
        (lambda completions: ["1"] * 3, "not a number"),
    ],
)
def test_a_faulty_reward_is_named_with_its_line_and_never_scored(reward, cause):
    group = play_rows("abc", rewards=[constant, reward])
    line = reward.__code__.co_firstlineno + (reward is raising)
    assert not group.completed
    for episode in group.episodes:
        assert re.search(cause, episode.error) and f"{__file__}, line {line}" in episode.error
        assert reward.__name__.strip("<>") in episode.error and episode.success is None


def test_an_episode_that_no_reward_scores_fails():
    group = play_rows("abc", rewards=lambda completions: [None, 0, 1])
    assert [episode.failed for episode in group.episodes] == [True, False, False]


def test_a_reward_that_asks_for_a_missing_column_stops_the_run_at_its_start():
    with pytest.raises(at.UserError, match=r"line \d+\) cannot be called.*'solution'.*answer"):
        play_rows("a", rewards=lambda completions, solution: [])
    with pytest.raises(at.UserError, match="nothing scores"):
        play_rows("a")


@pytest.mark.usefixtures("in_tmp_path")
def test_a_dataset_in_a_mix_gets_trees_filters_intervals_pass_at_k_and_the_report():
    mix = ["tasks.rows.env=dataset", "tasks.arms.env=bandit", "rollout.groups_per_step=8"]
    filtering = ["filter.strategy=top_count", "filter.value=2", "log.report=true"]
    repeats = ["eval.repeats=2", "eval.temperature=1", "eval.episodes=3"]
    mix.append("tasks.rows.env_args.success_at=0.5")
    run = at.train(*SMALL_BASE, *mix, *filtering, *repeats, dataset=ROWS, rewards=[lottery])
    last, held_out = run.metrics[-1], [r for r in run.turns(evaluation=True) if r["task"] == "rows"]
    assert last["train/rows/kept_share"] == 0.5 and last["tokens/unique"] < last["tokens/total"]
    assert last["eval/rows/success"] == np.mean([row["score"] >= 0.5 for row in held_out])
    assert last["eval/rows/reward/lottery"] == pytest.approx(
        np.mean([r["score"] for r in held_out])
    )
    assert last["eval/rows/score_low"] < last["eval/rows/score"] < last["eval/rows/score_high"]
    assert last["eval/rows/pass@2"] >= last["eval/rows/success"] and len(held_out) == 6
    assert "Reward: lottery" in (run.path / "report.html").read_text()
