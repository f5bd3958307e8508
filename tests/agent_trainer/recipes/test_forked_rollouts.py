"""Forked rollouts: the estimator against the true gradient, and the recipe in a real run."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import agent_trainer as at
from agent_trainer.algo.advantages import rloo
from agent_trainer.algo.aggregation import token_weights
from agent_trainer.config.compose import load_config
from agent_trainer.recipes.forked_rollouts.advantage import from_branches
from agent_trainer.sampler.interface import Completion
from agent_trainer.training.scoring import Algorithm, score_groups
from tests import paths
from tests.helpers import differing, group, jsonl, small_config, small_settings, train
from tests.scripted import play

STATES = list(paths.CHANCE_OF_A)
FORKED = ["algo=forked", "algo.aggregation=constant", "forked_rollouts.last_turn=2"]


def true_gradient():
    """By the logit of `a` in each state, from finite differences of the expected return."""

    def expected(state, shift):
        odds = math.exp(shift) * paths.CHANCE_OF_A[state] / (1 - paths.CHANCE_OF_A[state])
        ends = paths.endings("", paths.CHANCE_OF_A | {state: odds / (1 + odds)})
        return sum(p * paths.reward(end[: n + 1]) for end, p in ends for n in range(len(end)))

    return np.array([(expected(s, 1e-5) - expected(s, -1e-5)) / 2e-5 for s in STATES])


def score_function(path, turn):
    state = path[:turn]
    return np.eye(len(STATES))[STATES.index(state)] * (
        (path[turn] == "a") - paths.CHANCE_OF_A[state]
    )


def episode(name, path, parent=None, shared=0):
    rewards = ({"env": paths.reward(path[: n + 1])} for n in range(len(path)))
    turns = tuple(
        at.Turn("", move, reward_breakdown=r) for move, r in zip(path, rewards, strict=True)
    )
    return at.Episode(name, "p", turns, "terminated", parent_id=parent, shared_turns=shared)


def trees(name, rule, levels, path=None, parent=None, shared=0):
    """Every tree that can grow from one episode, with its chance."""
    if path is None:
        return [
            (tree, p * q)
            for end, p in paths.endings()
            for tree, q in trees(name, rule, levels, end)
        ]
    own, grown = episode(name, path, parent, shared), []
    for turn, p in rule(path, shared) if levels else [(None, 1)]:
        if turn is None or turn >= len(path):
            grown.append(([own], p))
            continue
        for end, q in paths.endings(path[:turn]):
            below = trees(f"{name}.b", rule, levels - 1, end, name, turn)
            grown += [([own, *tree], p * q * r) for tree, r in below]
    return grown


def mean_gradient(rule, levels=1):
    total = 0
    for (one, p), (other, q) in itertools.product(*(trees(name, rule, levels) for name in "xy")):
        episodes = (*one, *other)
        for own, gains in zip(episodes, from_branches(at.Group("g", "t", episodes)), strict=True):
            for turn in range(own.shared_turns, len(gains)):
                total += p * q * gains[turn] * score_function(paths.path_of(own), turn) / 2
    return total


def blind(path, shared):
    turns = range(shared + 1, 4)
    return [(turn, 1 / len(turns)) for turn in turns] or [(None, 1)]


@pytest.mark.parametrize("levels", [0, 1, 2])
def test_the_mean_gradient_over_all_trees_is_the_true_one(levels):
    assert mean_gradient(blind, levels) == pytest.approx(true_gradient(), abs=1e-8)


def test_fork_points_that_see_the_outcome_or_the_length_bias_it():
    def if_lost(path, shared):
        return [(None, 1)] if paths.ENDS[path] else blind(path, shared)

    def within_its_length(path, shared):
        return [(turn, 1 / (len(path) - 1)) for turn in range(1, len(path))] or [(None, 1)]

    for rule in (if_lost, within_its_length):
        assert abs(mean_gradient(rule) - true_gradient()).max() > 0.005


class Player:
    def __init__(self, chat):
        self.chat = chat

    async def generate(self, request):
        ids = self.chat.written_reply(
            paths.reply(self.chat.decode(request.prompt_ids), request.seed)
        )
        return Completion(ids.ids, (-1.0, 0.0), (0, 0), "stop")


def played(count, *overrides):
    """Groups of the real source, each with the samples that the learner would get."""
    config = load_config(small_settings(*paths.SETTINGS, *FORKED, *overrides))

    async def groups(source):
        model = source.task._stage.model
        model.pool.route = lambda *_: Player(model.chat)
        found = await at.together(map(source.group, range(count)))
        algorithm = Algorithm.of(config.algo)
        return [(one, await score_groups([one], algorithm, None, 0, 0)) for one in found]

    return play(config, then=groups)[0]


@pytest.mark.slow
def test_the_source_and_the_learners_weights_give_that_gradient_too():
    settings = ["rollout.episodes_per_group=2", "run.deterministic=false"]
    settings += ["forked_rollouts.points=2", "forked_rollouts.last_turn=3"]
    gradients = []
    for one, samples in played(500, *settings):
        path = {episode.id: paths.path_of(episode) for episode in one.episodes}
        counts, roots = {s.key: 1 for s in samples}, {s.episode_id: s.tree for s in samples}
        weights = token_weights(counts, "constant", 1, roots)
        assert set(weights.values()) == {1 / 2}
        terms = (
            weights[s.key] * s.advantages[0] * score_function(path[s.episode_id], s.turn)
            for s in samples
        )
        gradients.append(sum(terms))
    errors = np.std(gradients, axis=0) / math.sqrt(len(gradients))
    assert (abs(np.mean(gradients, axis=0) - true_gradient()) < 3.5 * errors).all()
    assert errors.max() < 0.01


def test_without_forks_it_is_rloo():
    plain = group("g", [1, 0], [0.5], [0, 0, 2])
    assert [gains[-1] for gains in from_branches(plain)] == pytest.approx(rloo(plain))


def test_a_branch_whose_parent_failed_still_shares_its_turns():
    both = (episode("b1", "aa", "gone", 1), episode("b2", "abb", "gone", 1), episode("y", "b"))
    first, second, _ = from_branches(at.Group("g", "t", both))
    assert first[0] == second[0] == pytest.approx((1 - 0.2) / 2 + 0.1)
    assert first[1] == pytest.approx(1.2 / 2) and second[1] == pytest.approx(-1.2 / 2)


def test_a_role_that_first_speaks_after_the_fork_is_not_counted_twice():
    forked = [
        episode("x", "aa"),
        episode("x.b", "aa", "x"),
        episode("y", "b"),
        episode("y.b", "b", "y"),
    ]
    gains = from_branches(at.Group("g", "t", tuple(forked)))
    assert gains[0] == gains[1] == [0, 0]  # Each is compared with its sibling.
    forked[1] = episode("x.b", "b", "x")
    assert from_branches(at.Group("g", "t", tuple(forked)))[0] == pytest.approx([1.1 / 2] * 2)


def test_a_branch_that_does_not_repeat_fails_alone():
    groups = played(10, f"env.id={paths.__file__}:Restless")
    branches = [e for one, _ in groups for e in one.episodes if e.parent_id]
    assert branches and {(e.end_reason, e.failed) for e in branches} == {("did_not_repeat", True)}
    assert all(samples and not any(s.root_id for s in samples) for _, samples in groups)


def test_each_rule_forks_where_it_says():
    def branches(rule):
        groups = [one for one, _ in played(20, f"forked_rollouts.rule={rule}")]
        by_id = {e.id: e for one in groups for e in one.episodes}
        return [(e, by_id[e.parent_id]) for e in by_id.values() if e.parent_id]

    for rule in ("random", "lost", "surprise"):
        for branch, parent in (found := branches(rule)):
            shared = branch.shared_turns
            assert 1 <= shared <= 2 and branch.turns[:shared] == parent.turns[:shared]
        assert any(parent.success for _, parent in found) == (rule != "lost")
    assert {branch.shared_turns for branch, _ in found} == {1}  # The first of equal log-probs.


def test_a_run_trains_each_turn_once_and_reports_only_first_episodes(tmp_path, warm_model):
    settings = [f"model.path={warm_model}", *FORKED, "log.token_ids=true", "algo.kl_coef=0.1"]
    folder = train(tmp_path / "whole", *settings, "run.save_every=1")
    rows, metrics = jsonl(folder / "traj" / "1.jsonl"), jsonl(folder / "metrics.jsonl")[-2]
    by_key = {(row["episode_id"], row["turn"]): row for row in rows}
    shared, own = [r for r in rows if r["shared"]], [r for r in rows if not r["shared"]]
    assert shared and all(row["advantage"] is None for row in shared)
    for row in shared:
        assert row["output_ids"] == by_key[row["parent_id"], row["turn"]]["output_ids"]
    assert metrics["tokens/sampled"] == sum(len(row["output_ids"]) for row in own)
    whole = {(r["episode_id"], r["turn"]): r for r in at.open_run(folder).turns(1)}
    lengths = (
        len(whole[r["episode_id"], r["turn"]]["input_ids"] + r["output_ids"]) - 1 for r in own
    )
    assert metrics["tokens/total"] == sum(lengths) > metrics["tokens/unique"]
    firsts = [row for row in rows if row["turn"] == 0 and row["parent_id"] is None]
    assert metrics["train/episodes"] == len(firsts) == 12
    assert metrics["train/score"] == pytest.approx(np.mean([row["score"] for row in firsts]))
    assert metrics["sampler/logprob_max_diff"] < 1e-3 and metrics["train/grad_norm"] > 0

    for steps in (1, 2):
        resumed = train(tmp_path / "resumed", *settings, "run.save_every=1", f"run.steps={steps}")
    assert differing(folder, resumed) == []


def test_a_critic_can_value_branches(tmp_path, warm_model):
    keys = [
        f"forked_rollouts.{k}={v}" for k, v in dict(small_config(*FORKED).forked_rollouts).items()
    ]
    folder = train(
        tmp_path, f"model.path={warm_model}", "algo=ppo", *keys, "run.steps=1", "log.token_ids=true"
    )
    rows = jsonl(folder / "traj" / "1.jsonl")
    trained = [row["advantage"] for row in rows if not row["shared"] for _ in row["output_ids"]]
    assert any(row["shared"] for row in rows) and any(trained)
    assert sum(trained) == pytest.approx(0, abs=1e-3)
    assert jsonl(folder / "metrics.jsonl")[-1]["train/critic_loss"] > 0


def test_a_role_keeps_count_of_its_shared_turns():
    turns = tuple(at.Turn("", "", role=role) for role in "xyxy")
    whole = replace(episode("b", "aa", "a", 3), turns=turns, role_returns={"x": 1, "y": 0})
    assert [whole.as_role(role).shared_turns for role in "xy"] == [2, 1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=forked rollout.max_turns=1", "several turns"),
        ("algo=forked rollout.episodes_per_group=1", "2 or more"),
        ("algo=forked forked_rollouts.points=7", "raise forked_rollouts.last_turn"),
        ("forked_rollouts.points=2", "algo=forked"),
    ],
)
def test_settings_that_cannot_fork_are_refused(overrides, message):
    with pytest.raises(at.UserError, match=message):
        load_config(overrides.split())
