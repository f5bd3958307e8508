"""verifiers, with the real package. `make test-ecosystem` installs it."""

import importlib.util
import signal

import pytest

from agent_trainer.config.compose import load_config
from tests.helpers import SMALL_BASE
from tests.libraries import documented, trains
from tests.scripted import play

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("verifiers"), reason="run make test-ecosystem"),
    pytest.mark.usefixtures("offline"),
]
CALL = '<tool_call>{"name": "double", "arguments": {"n": 21}}</tool_call>'


def load_environment(tools=False, broken=False):
    import datasets
    import verifiers

    def double(n: int) -> int:
        """Doubles a number."""
        return 2 * n

    def exact(completion, answer, **_):
        return 1 / (not broken) * (completion[-1]["content"] == answer)

    def rows(start):
        questions = [{"question": f"Question {n}", "answer": "42"} for n in range(start, start + 6)]
        return datasets.Dataset.from_list(questions)

    parts = {"dataset": rows(0), "eval_dataset": rows(100), "rubric": verifiers.Rubric([exact])}
    return verifiers.ToolEnv([double], **parts) if tools else verifiers.SingleTurnEnv(**parts)


def group_of(replies, *overrides):
    settings = ["experiment=base", *SMALL_BASE, "env=verifiers", f"env.id={__file__}", *overrides]
    return play(load_config([*settings, "rollout.max_reply_tokens=200"]), replies)[0]


def test_an_installed_environment_trains_on_its_own_split_and_leaves_signals_alone(
    tmp_path, monkeypatch
):
    (tmp_path / "my_questions.py").write_text(
        f"import runpy\nload_environment = runpy.run_path({__file__!r})['load_environment']"
    )
    monkeypatch.syspath_prepend(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    run = trains(*documented("env=verifiers"))
    assert signal.getsignal(signal.SIGTERM) is handler
    assert all("Question 10" not in row["input"] for row in run.turns(step=1))
    assert run.metrics[-1]["eval/logged/exact"] == 0 and run.metrics[-1]["eval/problems"] == 4


def test_its_tools_run_and_the_second_turn_continues_the_sampled_ids():
    [episode] = group_of(
        [CALL, "42"], "env.options.tools=true", "rollout.episodes_per_group=1", "algo=ppo"
    ).episodes
    first, second = episode.turns
    said = first.prompt_ids + first.reply_ids
    assert second.prompt_ids[: len(said)] == said and "42" in second.prompt[len(first.prompt) :]
    assert (episode.score, episode.success) == (1, True)


def test_an_episode_at_the_turn_limit_and_an_empty_reply_are_scored():
    looping = group_of([CALL], "env.options.tools=true", "rollout.max_turns=2").episodes
    assert [(len(one.turns), one.failed) for one in looping] == [(2, False)] * 3
    assert [(one.score, one.failed) for one in group_of([""]).episodes] == [(0, False)] * 3


def test_a_reward_that_raises_fails_the_episode_though_the_rubric_gives_0():
    episodes = group_of(["42"], "env.options.broken=true").episodes
    assert all("division by zero" in episode.error for episode in episodes)
