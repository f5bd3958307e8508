import asyncio
import multiprocessing
import sys

import pytest

from agent_trainer.errors import UserError
from agent_trainer.training.scoring import samples_of
from tests.helpers import load_config, toy, toy_config
from tests.scripted import GOOD, byte_tokenizer, play

ONE = ["algo=ppo", "rollout.episodes_per_group=1"]


def episode_of(name, *overrides, replies=(GOOD,)):
    return play(toy_config(name, *ONE, *overrides), replies)[0].episodes[0]


def test_an_environment_with_nothing_optional_plays():
    episode = episode_of("Bare")
    assert (episode.score, episode.end_reason, episode.success) == (3, "terminated", None)
    assert "<answer>" in episode.turns[0].prompt


@pytest.mark.parametrize("history", ["0", "1", "null"])
def test_the_learner_gets_exactly_what_the_sampler_saw_and_gave(history):
    tokenizer = byte_tokenizer("drops thinking")
    replies = [
        tuple(tokenizer.convert_tokens_to_ids(["he", "llo", "</s>"])),
        tuple(tokenizer.encode("<think>cut")),
        (257, 261, 9),
    ]
    group, requests = play(
        toy_config("Bare", *ONE, f"rollout.history_turns={history}"), replies, tokenizer
    )
    trained = [(sample.prompt_ids, sample.reply_ids) for sample in samples_of(group.episodes[0])]
    assert trained == [
        (request.prompt_ids, reply) for request, reply in zip(requests, replies, strict=True)
    ]
    assert [turn.finish_reason for turn in group.episodes[0].turns] == ["stop", "length", "length"]
    assert len({request.seed for request in requests}) == 3


def test_a_valid_reply_that_thinks_too_little_costs_its_own_penalty():
    replies = [GOOD.replace("hm", thought) for thought in (" 123456789\n", "0123456789")]
    episode = episode_of("Bare", "rollout.short_think_penalty=-0.3", replies=[*replies, "a"])
    assert [turn.reward_breakdown for turn in episode.turns] == [
        {"env": 1, "short_think": -0.3},
        {"env": 1},
        {"format": -0.5},
    ]


def test_a_malformed_reply_costs_the_penalty_and_does_not_move():
    episode = episode_of("Bare", replies=["a", GOOD])
    assert [turn.reward_breakdown for turn in episode.turns] == [
        {"format": -0.5},
        {"env": 1},
        {"format": -0.5},
    ]
    assert [turn.action for turn in episode.turns] == [None, "a", None]
    assert "state 1" not in episode.turns[1].prompt and "state 1" in episode.turns[2].prompt


def test_an_action_that_the_environment_refuses_is_malformed_too():
    turn = play(load_config(ONE))[0].episodes[0].turns[0]
    assert (turn.action, turn.reward) == (None, -0.5)


def test_ending_is_not_succeeding():
    assert episode_of("Taught").success is True
    lost = episode_of("Taught", replies=["<think></think><answer>b</answer>"])
    assert (lost.end_reason, lost.success) == ("terminated", False)
    late = episode_of("Taught", "rollout.max_turns=2")
    assert (late.end_reason, late.success) == ("max_turns", False)


def test_reward_parts_add_up_and_include_the_replys_own_score():
    episode = episode_of("Scored")
    assert episode.end_reason == "truncated"
    assert episode.turns[0].reward_breakdown == {
        "length": -0.01 * len(GOOD),
        "named": 0.75,
        "other": 0.25,
    }


def test_an_oversized_observation_ends_the_episode_and_keeps_its_turns():
    episode = episode_of("Growing")
    assert (episode.end_reason, len(episode.turns), episode.failed) == ("context_full", 2, False)
    assert "max_context_tokens" in episode_of("Bare", "rollout.max_context_tokens=50").error


@pytest.mark.parametrize(
    ("fault", "own_process", "end", "cause"),
    [
        ("raise", False, "env_error", "KeyError: 'lost'"),
        ("reward", False, "env_error", "not finite"),
        ("number", False, "env_error", "must be text"),
        ("hang", False, "env_timeout", "env_timeout_seconds"),
        ("raise", True, "env_error", "KeyError: 'lost'"),
        ("hang", True, "env_timeout", "env_timeout_seconds"),
        ("die", True, "env_error", "process died"),
    ],
)
def test_a_faulty_environment_fails_only_its_own_episode(fault, own_process, end, cause):
    seconds = 60 if fault != "hang" else 4 if own_process else 0.5
    settings = [f"env.fault={fault}", "env.one_in=3", f"env.own_process={own_process}"]
    config = toy_config("Faulty", *ONE, *settings, f"rollout.env_timeout_seconds={seconds}")

    async def until_one_of_each(source):
        outcomes = {}
        for index in range(50):
            [episode] = (await source.group(index)).episodes
            if True in outcomes and not episode.failed:
                return outcomes[True], episode
            outcomes[episode.failed] = episode

    (failed, next_one), _ = play(config, then=until_one_of_each)
    assert (failed.end_reason, failed.success, len(failed.turns)) == (end, None, 2)
    assert cause in failed.error and next_one.success
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*toy("Absent")], r"cannot load env\.id"),
        ([*toy("Bare"), "env.lenght=2"], r"Did you mean env\.length"),
        ([*toy("Bare"), "warm_start.steps=1"], r"needs teacher\(\).*warm_start\.steps=0"),
        (["env.size=2"], "size must be"),
        (["env.solution_steps=[60,70]"], "widen solution_steps"),
        (["env.levels=absent.xsb"], "no file"),
    ],
)
def test_an_environment_that_cannot_start_says_why(overrides, message):
    with pytest.raises(UserError, match=message):
        play(load_config(overrides))


def test_a_users_file_can_register_an_id_and_import_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour.py").write_text("from tests.toy_envs import Bare")
    (tmp_path / "mine.py").write_text(
        "import gymnasium, neighbour\n"
        "gymnasium.register('Mine-v0', neighbour.Bare, max_episode_steps=2)"
    )
    assert episode_of("Bare", f"env.id={tmp_path / 'mine.py'}:Mine-v0").end_reason == "truncated"


def test_an_environment_is_closed_when_its_episode_is_cancelled_during_a_call(tmp_path):
    marker = tmp_path / "open"

    async def cancel(source):
        playing = asyncio.ensure_future(source.group(0))
        while not marker.exists():
            await asyncio.sleep(0.01)
        playing.cancel()
        await asyncio.wait([playing])
        return playing.cancelled()

    assert play(toy_config("Tidy", *ONE, f"env.marker={marker}"), then=cancel)[0]
    assert not marker.exists()
