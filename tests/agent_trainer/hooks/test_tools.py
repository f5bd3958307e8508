"""The loop in which the model calls and tools answer."""

import json
import threading

import pytest

import agent_trainer as at
from agent_trainer.chat.template import Chat
from agent_trainer.training.scoring import samples_of
from tests.scripted import byte_tokenizer, play_rows
from tests.users_hooks import constant

ONE = ["algo=ppo", "rollout.episodes_per_group=1", "rollout.max_reply_tokens=200"]
CHATS = [{"prompt": [{"role": "user", "content": f"Go {n}."}], "start": n} for n in range(9)]


def call(name, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def divide(a: int, b: int) -> float:
    """Divides one number by another."""
    return a / b


async def shout(text: str) -> str:
    """Writes text in capitals.

    Args:
        text: What to write.
    """
    return text.upper()


def episode_of(replies, *overrides, **arguments):
    arguments = {"tools": [divide, shout], "rewards": constant, **arguments}
    [episode] = play_rows(replies, *ONE, *overrides, **arguments).episodes
    return episode


def test_results_reach_the_next_prompt_and_only_replies_are_trained_on():
    replies = [call("divide", a=9, b=2) + call("shout", text="hi"), "Done."]
    episode, chat = episode_of(replies), Chat(byte_tokenizer())
    first, second = samples_of(episode)
    assert [first.reply_ids, second.reply_ids] == [chat.written_reply(r).ids for r in replies]
    grown = first.prompt_ids + first.reply_ids
    assert second.prompt_ids[: len(grown)] == grown
    assert "4.5" in (added := chat.decode(second.prompt_ids[len(grown) :])) and "HI" in added
    assert "Divides one number" in episode.turns[0].prompt and episode.end_reason == "terminated"
    assert (episode.metrics["tool_calls"], episode.metrics["tool_errors"]) == (2, 0)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("divide", a=1, b=0), "Error: ZeroDivisionError"),
        (call("divide", c=1), "Error: TypeError"),
        (call("multiply"), "no tool multiply. Choose from divide, shout"),
    ],
)
def test_a_failed_call_goes_back_to_the_model_and_is_counted(reply, told):
    episode = episode_of([reply, "Oh."])
    assert told in episode.turns[1].prompt and __file__ not in episode.turns[1].prompt
    assert (episode.failed, episode.score, episode.metrics["tool_errors"]) == (False, 1, 1)


def test_the_user_is_told_where_a_tool_raised(caplog):
    episode_of([call("divide", a=1, b=0), "Oh."])
    assert f"{__file__}, line {divide.__code__.co_firstlineno + 2}" in caplog.text


def test_an_endless_caller_meets_the_turn_limit_and_is_still_scored():
    episode = episode_of([call("shout", text="a")], "rollout.max_turns=3")
    assert (episode.end_reason, len(episode.turns), episode.score) == ("max_turns", 3, 1)


def test_after_messages_a_reward_sees_the_calls_and_their_results():
    seen = []

    async def spy(completions):
        seen.extend(completions)
        return [0]

    episode_of([call("shout", text="a"), "Done."], dataset=CHATS, rewards=spy)
    [[asked, answered, ended]] = seen
    assert asked["tool_calls"][0]["function"] == {"name": "shout", "arguments": {"text": "a"}}
    assert (answered["role"], answered["content"], ended["content"]) == ("tool", "A", "Done.")


class Counter:
    def reset(self, start, **row):
        self.count = start
        return f" It is at {start}."

    def add(self, amount: int) -> int:
        """Adds to the counter."""
        self.count += amount
        return self.count

    @staticmethod
    def manual() -> str:
        """Explains the counter."""
        return "It adds."

    def get_reward(self):
        return self.count


def test_each_episode_has_an_environment_of_its_own_which_rewards_can_read():
    def final(**arguments):
        return [-environment.count for environment in arguments["environments"]]

    replies = [call("add", amount=10), call("add", amount=20), "Done.", "Done."]
    group = play_rows(
        replies,
        *ONE,
        "rollout.episodes_per_group=2",
        dataset=CHATS,
        environment_factory=Counter,
        rewards=final,
    )
    start = group.episodes[0].reset_options["problem"]["start"]
    assert f"Go {start}. It is at {start}.</s>" in group.episodes[0].turns[0].prompt
    assert sorted(e.turns[-1].reward_breakdown["Counter"] for e in group.episodes) == [
        start + 10,
        start + 20,
    ]
    assert [episode.score for episode in group.episodes] == [0, 0]
    assert "Explains the counter" in group.episodes[0].turns[0].prompt


class Reused(Counter):
    reusable = True

    def __init__(self):
        self.lock = threading.Lock()


def test_rewards_get_a_copy_of_a_reused_environment_without_what_cannot_be_copied():
    def play(reward):
        replies = [call("add", amount=10), "Done.", call("add", amount=20), "Done."]
        settings = [*ONE, "rollout.episodes_per_group=2", "rollout.max_concurrent_episodes=1"]
        return play_rows(
            replies, *settings, dataset=CHATS, environment_factory=Reused, rewards=reward
        )

    group = play(lambda environments: [-one.count for one in environments])
    assert [episode.score for episode in group.episodes] == [0, 0]
    group = play(lambda environments: [one.lock.locked() for one in environments])
    assert "Reused.lock cannot be copied" in group.episodes[0].error


def test_a_tool_with_no_docstring_or_a_taken_name_is_refused():
    with pytest.raises(at.UserError, match=r"the tool lambda \(.*line \d+\) needs a docstring"):
        episode_of([], tools=[lambda a: a])
    with pytest.raises(at.UserError, match="two tools are named divide"):
        episode_of([], tools=[divide, divide])
