"""A user's own rollout function, and the policy that it talks to."""

import asyncio
import math
import re

import numpy as np
import pytest

import agent_trainer as at
from agent_trainer.config.python_call import command_of
from agent_trainer.training.scoring import Algorithm, score_groups
from tests import scripted
from tests.helpers import SMALL_BASE, small_config, wait
from tests.scripted import byte_tokenizer, play_rows

LONG = "rollout.max_reply_tokens=50"


def test_a_conversation_goes_on_from_the_sampled_tokens():
    async def play(problem, policy):
        messages = [{"role": "user", "content": problem.pop("prompt")}]
        messages += [await policy.chat(messages), {"role": "user", "content": "Sure?"}]
        return len((await policy.chat(messages, stop="lo"))["content"])

    for episode in play_rows(
        ["hello there"], LONG, "rollout.max_reply_tokens=16", rollout=play
    ).episodes:
        first, second = episode.turns
        assert (
            second.prompt_ids[: len(first.prompt_ids + first.reply_ids)]
            == first.prompt_ids + first.reply_ids
        )
        assert (episode.score, episode.success, second.output) == (3, True, "hello")


def test_an_outcome_gives_named_rewards_turn_rewards_and_metrics():
    async def play(problem, policy):
        await asyncio.gather(policy.chat("a"), policy.chat("b"))
        return at.Outcome({"x": 1, "y": -3}, success=True, turn_rewards=[0.5, 0], metrics={"m": 7})

    [episode, *_] = play_rows("a", rollout=play).episodes
    assert [turn.reward for turn in episode.turns] == [0.5, -2] and episode.success
    assert episode.metrics == {"reward/x": 1, "reward/y": -3, "logged/m": 7}


def test_each_role_is_compared_only_with_itself():
    winners = iter([1, 1, -2])

    async def play(problem, policy):
        for role in ("first", "second", "first"):
            await policy.chat("Move.", role=role)
        won = next(winners)
        return at.Outcome(role_rewards={"first": won + 100, "second": -won})

    group = play_rows("a", rollout=play)
    algorithm = Algorithm.of(small_config("algo.advantage=dr_grpo").algo)
    samples = wait(score_groups([group], algorithm, None, 0, 0))
    assert {episode.score for episode in group.episodes} == {100}
    assert [sample.advantages[0] for sample in samples] == [1, -1, 1, 1, -1, 1, -2, 2, -2]


def test_reward_functions_count_for_every_role():
    async def play(problem, policy):
        await policy.chat("Move.", role="first"), await policy.chat("Move.", role="second")
        return at.Outcome(role_rewards={"first": 0, "second": 5})

    group = play_rows("a", rollout=play, rewards=lambda completions: [0, 1, 2])
    returns = {role: [e.score for e in own.episodes] for role, own in group.by_role().items()}
    assert returns == {"first": [0, 1, 2], "second": [5, 6, 7]}


def test_the_rollouts_first_reward_decides_success():
    async def play(problem, policy):
        await policy.chat("Go.")
        return at.Outcome({"correct": 1, "length": -0.2})

    assert play_rows("a", rollout=play, rewards=lambda completions: [-1] * 3).episodes[0].success


def test_a_rollout_can_leave_the_score_to_the_rewards():
    async def play(problem, policy):
        await policy.chat(problem["prompt"])

    group = play_rows(
        ["a", "bb", "ccc"], rollout=play, rewards=lambda completions: map(len, completions)
    )
    assert [episode.score for episode in group.episodes] == [1, 2, 3]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (lambda: {}["lost"], "raised KeyError"),
        (lambda: math.inf, "not finite"),
        (lambda: "1", "not a number"),
        (lambda: at.Outcome(1, success=0.5), "neither True nor False"),
        (lambda: at.Outcome(turn_rewards=[1, 2]), "2 turn reward"),
        (lambda: at.Outcome(role_rewards={"other": 1}), "none for role=None"),
    ],
)
def test_a_faulty_rollout_is_named_with_its_line_and_never_scored(result, cause):
    async def play(problem, policy):
        await policy.chat("Go.")
        return result()

    group = play_rows("a", rollout=play)
    error = group.episodes[0].error
    assert not group.completed and "the rollout play" in error and cause in error
    assert re.search(rf"{re.escape(__file__)}, line \d+", error)


def test_limits_on_turns_and_time_end_a_rollout():
    async def endless(problem, policy):
        while True:
            await policy.chat("Go.")

    async def stuck(problem, policy):
        await policy.chat("Go.")
        await asyncio.Event().wait()

    [episode, *_] = play_rows("a", "rollout.max_turns=2", rollout=endless).episodes
    assert len(episode.turns) == 2 and "raise rollout.max_turns" in episode.error
    [episode, *_] = play_rows("a", "rollout.env_timeout_seconds=0.2", rollout=stuck).episodes
    assert episode.end_reason == "env_timeout"
    with pytest.raises(at.UserError, match="async def"):
        play_rows("a", rollout=lambda problem, policy: 1)


class Echo:
    def reset(self, seed, options):
        return "Speak.", {}

    def step(self, action):
        return action, len(action), False, False, {}


def test_a_raw_reply_reaches_the_environment_as_it_was_written():
    settings = ["rollout.reply_format=raw", "rollout.max_turns=2", LONG]
    [episode, *_] = play_rows([" two words\n"], *settings, dataset=None, env=Echo).episodes
    assert [turn.sent_action for turn in episode.turns] == [" two words\n"] * 2
    assert episode.score == 22 and "<answer>" not in episode.turns[1].prompt


def test_raw_reasoning_that_is_cut_off_gets_the_tag_that_its_prompt_ended_with():
    tokenizer = byte_tokenizer("{% for m in messages %}{{ m.content }}</s>{% endfor %}<think>")
    cut_off = tokenizer.encode("If I take [0]", add_special_tokens=False)
    settings = [*SMALL_BASE, "rollout.reply_format=raw", "rollout.max_turns=1", LONG]
    config = command_of("train", settings, {"env": Echo}).config()
    [episode, *_] = scripted.play(config, [cut_off], tokenizer)[0].episodes
    assert episode.turns[0].sent_action == "<think>If I take [0]"


def test_an_early_exit_is_compared_with_the_episodes_of_the_roles_that_spoke():
    goes_on = iter([False, True, True])

    async def play(problem, policy):
        await policy.chat("Move.", role="first")
        if not next(goes_on):
            return -1.0
        await policy.chat("Move.", role="second")
        return at.Outcome(role_rewards={"first": 1, "second": 1})

    roles = play_rows("a", rollout=play).by_role()
    returns = {role: sorted(e.score for e in own.episodes) for role, own in roles.items()}
    assert returns == {"first": [-1, 1, 1], "second": [1, 1]}


def test_a_role_that_never_spoke_does_not_decide_success():
    async def play(problem, policy):
        await policy.chat("Go.", role="solver")
        return at.Outcome(role_rewards={"solver": 1, "critic": 0})

    assert play_rows("a", rollout=play, rewards=lambda completions: [1] * 3).episodes[0].success


@pytest.mark.parametrize(("reward", "completed"), [(-1.0, 2), (None, 3)])
def test_running_into_a_limit_does_not_escape_the_rollouts_own_reward(reward, completed):
    turns = iter([9, 1, 1])

    async def play(problem, policy):
        for _ in range(next(turns)):
            await policy.chat("Go.")
        return reward

    hooks = {"rollout": play, "rewards": lambda completions: [1] * 3}
    assert len(play_rows("a", "rollout.max_turns=2", **hooks).completed) == completed


def test_an_annotated_info_is_made_fit_for_the_trajectory_file():
    async def play(problem, policy):
        await policy.chat("Go.")
        policy.annotate(info={"ok": np.isclose(1, 1), "seen": {2}, "loss": math.nan})
        return 0

    info = play_rows("a", rollout=play).episodes[0].turns[0].info
    assert info == {"ok": True, "seen": [2], "loss": None} and type(info["ok"]) is bool


@pytest.mark.parametrize("extra", [0, 1])
def test_annotated_advantages_may_be_an_array_with_one_for_each_token(extra):
    async def rollout(problem, policy):
        await policy.chat(problem["prompt"])
        policy.annotate(advantages=np.ones(len(policy.turns[-1].reply_ids) + extra))
        return 1.0

    played = play_rows("abc", rollout=rollout).episodes[0]
    if extra:
        assert "advantages" in played.error
    else:
        assert played.turns[0].advantages == (1.0,) * len(played.turns[0].reply_ids)
