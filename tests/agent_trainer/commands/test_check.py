"""`mode=check` tries the task with the real model, when that is cheap."""

from pathlib import Path

import pytest

import agent_trainer as at
from agent_trainer.cli import main
from agent_trainer.cluster.worker import Worker
from agent_trainer.commands import trial
from tests.helpers import ROWS, SMALL_BASE, SMOLLM2, small_settings
from tests.users_hooks import constant, lottery

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def check(*overrides, rewards=lottery):
    at.train(*SMALL_BASE, "mode=check", *overrides, dataset=ROWS, rewards=rewards)


def test_it_shows_replies_with_their_rewards_and_writes_nothing(capsys):
    check()
    printed = capsys.readouterr()
    assert printed.out.count("--- sampled from dataset") == printed.out.count("(lottery +0.") == 4
    assert "are equal" not in printed.err and not Path("runs").exists()


def test_it_says_when_all_rewards_are_equal_or_no_reply_parses(capsys):
    check(rewards=constant)
    assert "rewards of dataset are equal within each problem (1)" in capsys.readouterr().err
    check(rewards=lambda answer: list(map(float, answer)))
    assert "are equal within each problem" in capsys.readouterr().err
    assert main(small_settings("env=bandit", "mode=check", "rollout.max_reply_tokens=1")) == 0
    assert "none of the 12 replies of bandit parses" in capsys.readouterr().err


def test_a_reward_that_breaks_on_real_replies_fails_the_check():
    with pytest.raises(at.UserError, match=r"cannot play dataset.*ValueError.*line \d+"):
        check(rewards=lambda completions: [text.index("(a reply)") for text in completions])


@pytest.mark.parametrize(
    ("overrides", "patch", "reason"),
    [
        (["warm_start.steps=5"], None, "has not had its warm start"),
        (["check.episodes=0"], None, "check.episodes is 0"),
        ([], ("device_bytes", lambda device: 10**6), "can spare 0"),
        ([], ("weights_are_at_hand", lambda path: False), "check.fetch_model=true"),
    ],
)
def test_otherwise_it_says_why_not_and_loads_no_weights(
    monkeypatch, capsys, overrides, patch, reason
):
    monkeypatch.delattr(Worker, "load")
    if patch:
        monkeypatch.setattr(trial, *patch)
    assert main(small_settings("env=bandit", "mode=check", *overrides)) == 0
    assert reason in capsys.readouterr().out.partition("No reply was sampled, because")[2]


def test_weights_are_at_hand_only_if_the_cache_has_them(smollm2_tokenizer, tmp_path, monkeypatch):
    assert trial.weights_are_at_hand(str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert not trial.weights_are_at_hand(SMOLLM2)
