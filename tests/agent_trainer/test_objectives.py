"""Every objective in a real run, dynamic sampling, and the signs of collapse."""

import pytest

from agent_trainer.algo.collapse import collapse_signs
from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from agent_trainer.errors import UserError
from tests.helpers import SMALL, differing, jsonl, toy_config, train, weights

OBJECTIVES = [
    "algo=grpo",
    "algo=dapo",
    "algo=dr_grpo",
    "algo=bnpo algo.aggregation=micro_token_mean learner.micro_batch_tokens=64",
    "algo=bnpo",
    "algo=gspo",
    "algo=starpo_s",
    "algo=gigpo",
    "algo=ppo",
    "algo=ppo algo.critic.turn_gamma=0.9",
    "algo.advantage=rloo",
    "algo.surrogate=cispo",
    "algo.surrogate=sapo",
]


@pytest.mark.slow
def test_every_objective_trains_and_no_two_alike(tmp_path, warm_model):
    common = [s for s in SMALL if not s.startswith(("algo.kl_coef", "algo.aggregation"))]
    common += [f"model.path={warm_model}", "run.steps=3", "algo.epochs=2", "optim.lr=3e-3"]
    ends = set()
    for index, objective in enumerate(OBJECTIVES):
        folder = run(load_config([*common, *objective.split(), f"run.dir={tmp_path / str(index)}"]))
        assert all(row["train/grad_norm"] > 0 for row in jsonl(folder / "metrics.jsonl")[1:])
        ends.add(weights(folder, 3))
    assert len(ends) == len(OBJECTIVES)


def test_replaced_groups_are_recorded_and_a_resumed_run_is_the_same(tmp_path, warm_model):
    settings = [f"model.path={warm_model}", "algo=dapo", "rollout.episodes_per_group=2"]
    settings += ["rollout.max_turns=1", "run.save_every=1"]
    whole = train(tmp_path / "whole", *settings)
    train(tmp_path / "parts", *settings, "run.steps=1")
    assert not differing(whole, train(tmp_path / "parts", *settings))
    rows = jsonl(whole / "traj" / "1.jsonl")
    assert len(rows) > 6 >= sum(row["kept"] for row in rows) > 0
    assert all(row["advantage"] if row["kept"] else row["advantage"] is None for row in rows)


@pytest.mark.parametrize(
    ("name", "values", "sign"),
    [
        ("score_std", [1, 0, 0, 0, 0, 0], "any reward variance"),
        ("score_std", [0, 0, 1, 0, 0, 0, 0], None),
        ("kept_share", [0] * 5, "kept nothing"),
        ("entropy", [0.2, 0.3, None, 0.2, 9, 0.2, 1.5, 2], "entropy jumped from about 0.2 to 1.5"),
        ("entropy", [1, 1, 1, 1, 1, 2, 2], None),
        ("kl", [0.01] * 5 + [0.2, 0.2], "kl jumped"),
        ("kl", [0.01] * 6 + [0.5], None),
        ("kl", [0, 0, 0, 0.001, 0.001, 0.05, 0.05], None),
        ("kl", [0, 0.5], None),
    ],
)
def test_signs_of_collapse(name, values, sign):
    signs = collapse_signs([{f"train/{name}": value} for value in values])
    assert [sign in found for found in signs] == [True] if sign else not signs


@pytest.mark.parametrize(("scores", "warns"), [((1.1, 0.9), False), ((1.1, 0.2), True)])
def test_kl_may_jump_while_the_score_rises(scores, warns):
    before = [{"train/kl": 0.01, "train/score": 0.5}] * 5
    jump = [{"train/kl": 0.2, "train/score": score} for score in scores]
    assert bool(collapse_signs(before + jump)) == warns


def test_a_collapse_warns_or_stops_even_across_a_resume(tmp_path, capsys):
    def go(*overrides):  # Random weights only ever write malformed replies.
        brief = ["rollout.max_reply_tokens=2", "run.save_every=1", f"run.dir={tmp_path}"]
        run(toy_config("Bare", *brief, *overrides))

    go("run.steps=3", "run.stop_on_collapse=true")
    with pytest.raises(UserError, match=r"stopping at step 5.*any reward variance"):
        go("run.steps=6", "run.stop_on_collapse=true")
    assert weights(tmp_path, 4) and not (tmp_path / "checkpoints" / "step_5").exists()
    warned = capsys.readouterr().err
    assert "collapsing" not in warned and "step 1: no reply had a valid action" in warned
    go("run.steps=6")
    assert capsys.readouterr().err.count("may be collapsing") == 2


def test_check_says_that_gigpo_needs_states():
    with pytest.raises(UserError, match="state_key"):
        run(toy_config("Bare", "algo=gigpo", "mode=check"))


def test_groups_of_one_are_no_sign_of_collapse(tmp_path):
    single = ["algo=ppo", "rollout.episodes_per_group=1", "rollout.max_reply_tokens=2"]
    watched = ["run.steps=5", "run.stop_on_collapse=true", f"run.dir={tmp_path}"]
    run(toy_config("Bare", *single, *watched))
    assert weights(tmp_path, 5)
