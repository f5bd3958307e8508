from dataclasses import replace

import pytest

from agent_trainer.algo.filters import filter_groups, group_score, select
from agent_trainer.config.schema import FilterConfig
from agent_trainer.trajectory import Group
from tests.helpers import episode, group


def rule(strategy, value, score="std", prefer="largest", softmax=False):
    return FilterConfig(
        strategy=strategy,
        value=value,
        score=score,
        prefer=prefer,
        softmax=softmax,
        resample_rounds=0,
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (rule("top_p", 0.4), [1]),
        (rule("top_p", 0.41), [1, 3]),
        (rule("top_p", 0.99), [1, 3, 4, 0]),
        (rule("top_p", 1.0), [1, 3, 4, 0, 2]),
        (rule("top_p", 0.6, softmax=True), [1]),
        (rule("top_fraction", 0.59), [1, 3]),
        (rule("top_fraction", 0.01), [1]),
        (rule("top_count", 3), [1, 3, 4]),
        (rule("top_count", 9), [1, 3, 4, 0, 2]),
        (rule("top_count", 2, prefer="smallest"), [2, 0]),
        (rule("min_p", 0.5), [1, 3, 4]),
    ],
)
def test_each_strategy_keeps_what_it_defines(config, expected):
    assert select([1, 4, 0, 3, 2], config) == expected


def test_negative_scores_are_shifted_first():
    assert select([-1, -5, -2], rule("min_p", 0.7, "mean")) == [0, 2]
    assert select([-1, -5, -2], rule("top_p", 0.5, "mean")) == [0]


def test_a_fraction_is_not_lost_to_rounding():
    assert len(select(range(100), rule("top_fraction", 0.29))) == 29


@pytest.mark.parametrize(("value", "kept"), [(0.5, ["b"]), (1.0, ["a", "b"])])
def test_an_episode_counts_once_whatever_its_length(value, kept):
    # Counted by turns, a would have the larger spread.
    groups = [group("a", [0.9, 0], [0, 0, 0]), group("b", [1], [0] * 9)]
    assert [g.id for g in filter_groups(groups, rule("top_fraction", value))] == kept


def test_failed_episodes_are_not_scored():
    failed = episode("x", [100], end_reason="env_error", error="lost")
    mixed = Group("a", "task", (*group("a", [1], [1]).episodes, failed))
    assert group_score(mixed, "std") == 0
    assert filter_groups([Group("b", "task", (failed,)), mixed], rule("none", 1)) == [mixed]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (rule("top_p", 0.9), ["varied"]),
        (rule("min_p", 0.1), ["varied"]),
        (rule("top_p", 1), ["varied", "flat", "lost", "lost too"]),
        (rule("top_count", 1), ["varied", "lost"]),
    ],
)
def test_a_task_without_variance_does_not_pass_a_threshold_beside_one_with_some(config, expected):
    easy = [group("varied", [1], [0]), group("flat", [1], [1])]
    hard = [replace(group(name, [0], [0]), task="hard") for name in ("lost", "lost too")]
    assert [one.id for one in filter_groups(easy + hard, config)] == expected
    assert filter_groups(hard, config)  # So that the loop can say why it skips the update.


def test_the_other_scores():
    first = episode("x", [1, 2], [2, 2])
    first = replace(first, turns=tuple(replace(t, logprobs=(-1.0, -2.0)) for t in first.turns))
    scored = Group("a", "task", (first,))
    assert [group_score(scored, kind) for kind in ("mean", "length", "entropy")] == [3, 4, 1.5]
