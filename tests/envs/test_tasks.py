"""The tasks other than Sokoban, alone and in real runs."""

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer.cli import main
from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from envs.bandit import BanditEnv
from envs.countdown import CountdownEnv
from envs.frozen_lake import FrozenLakeEnv
from envs.reasoning import ReasoningGymEnv
from tests.helpers import ROOT, SMALL, jsonl
from tests.scripted import GOOD, play

COMMON = [s for s in SMALL if not s.startswith(("env.", "rollout.max_turns"))]


@pytest.mark.parametrize("kind", [FrozenLakeEnv, CountdownEnv, ReasoningGymEnv])
def test_a_seed_repeats_and_the_splits_never_meet(kind):
    def first(split):
        return [kind().reset(seed=seed, options={"split": split})[0] for seed in range(150)]

    assert first("eval") == first("eval") and len(set(first("eval"))) > 50
    assert not set(first("eval")) & set(first("train"))


@pytest.mark.parametrize("name", ["frozen_lake", "bandit", "countdown", "reasoning_gym"])
def test_the_optimal_agent_always_succeeds(tmp_path, name):
    folder = run(
        load_config([f"env={name}", "mode=eval", "eval.agent=optimal", f"run.dir={tmp_path}"])
    )
    [row] = jsonl(folder / "metrics.jsonl")
    assert (row["eval/success"], row["eval/failed_episodes"], row["eval/invalid_share"]) == (
        1,
        0,
        0,
    )
    assert (row["eval/random_success"] or 0) < 0.6


def test_the_tiny_model_learns_the_better_arm(tmp_path):
    settings = ["env=bandit", "warm_start.steps=50", "warm_start.lr=1e-2", "run.steps=15"]
    settings += ["run.eval_every=15", "eval.episodes=64", "eval.temperature=1.0", "optim.lr=5e-3"]
    settings += ["warm_start.random_action_share=1.0", "rollout.groups_per_step=8"]
    rows = jsonl(run(load_config([*COMMON, *settings, f"run.dir={tmp_path}"])) / "metrics.jsonl")
    before, after = (row["eval/success"] / (1 - row["eval/invalid_share"]) for row in rows[::15])
    assert before < 0.75 and after > 0.9


def test_the_arms_pay_as_stated():
    def paid(arm, seed):
        env.reset(seed=seed)
        return env.step(arm)[1]

    env = BanditEnv()
    rates = [sum(paid(arm, seed) for seed in range(2000)) / 2000 for arm in ("phoenix", "DRAGON")]
    assert rates == pytest.approx([0.2, 0.8], abs=0.03) and env.step("Both")[4]["invalid_action"]


@given(st.integers(0, 999), st.lists(st.integers(0, 3), max_size=12))
def test_the_lake_moves_as_gymnasiums_own(seed, moves):
    ours = FrozenLakeEnv()
    rows = ours.reset(seed=seed)[0].replace(" ", "").translate(str.maketrans("P_O", "SFH")).split()
    theirs = gymnasium.make("FrozenLake-v1", desc=rows, is_slippery=False)
    theirs.reset()
    for move in moves:
        seen, *outcome, _, info = ours.step(["left", "down", "right", "up"][move])
        state, *expected, _, _ = theirs.step(move)
        assert seen.split().index("P") == state and outcome == expected
        assert info["success"] == bool(outcome[0])
        if outcome[1]:
            break


def test_the_lake_slips_as_often_as_asked():
    def goes_right(seed):
        env.reset(seed=seed)
        return env.step("Right")[0].startswith("_ P")

    env = FrozenLakeEnv(slip_chance=0.3)
    assert sum(map(goes_right, range(400))) / 400 == pytest.approx(0.7, abs=0.07)


@pytest.mark.parametrize(
    ("answer", "reward", "valid"),
    [
        ("8 / (3 - 8 / 3)", 1, True),  # In floats this is 23.999999999999990.
        ("8 \u00f7 (3 \u2212 8/3) = 24", 1, True),
        ("24 = 8 / (3 - 8 / 3)", 1, True),
        ("8 * 3", 0, True),
        ("24", 0, True),
        ("8 + 8 + 3 + 3 = 24", 0, True),
        ("8 / (3 - 3) + 8", 0, True),
        ("9**9**9**9", 0, False),
        ("__import__('os')", 0, False),
        ("(" * 99 + ")" * 99, 0, False),
    ],
)
def test_countdown_is_exact_and_runs_nothing(answer, reward, valid):
    env = CountdownEnv()
    env._solution = "8 / (3 - 8 / 3)"
    _, paid, ended, _, info = env.step(answer)
    assert (paid, ended, info["invalid_action"]) == (reward, True, not valid)


@pytest.mark.filterwarnings("error")
@given(st.text("0123456789+-*/() =.\n", max_size=20))
def test_countdown_takes_any_answer(answer):
    env = CountdownEnv(numbers=6)
    env.reset(seed=0)
    assert env.step(answer)[1] == 0


@pytest.mark.parametrize(
    ("generator", "wrong", "is_invalid"),
    [("game_of_life_halting", "perhaps", False), ("prime_factorization", "2 x 2 x 3", True)],
)
def test_scorers_that_accept_anything_or_raise_give_a_loss(generator, wrong, is_invalid):
    env = ReasoningGymEnv(generator)
    env.reset(seed=0)
    assert env.step(env.optimal_action())[4]["success"]
    _, reward, _, _, info = env.step(wrong)
    assert (reward, info["success"], info["invalid_action"]) == (0, False, is_invalid)


def test_a_scorer_that_fails_on_the_right_answer_too_is_an_error():
    env = ReasoningGymEnv("prime_factorization")
    env.reset(seed=0)
    env._entry["answer"] = "unreadable"
    with pytest.raises(ValueError, match="unreadable"):
        env.step("2")


def test_a_generators_options_reach_it():
    env = ReasoningGymEnv("chain_sum", {"min_terms": 5, "max_terms": 5})
    question = env.reset(seed=0)[0]
    assert question.count(" + ") + question.count(" - ") == 4 and env.step("none")[1] == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=bandit env.arms=[a,A]", "two different names"),
        ("env=bandit env.chances=[0.5,2]", "from 0 to 1"),
        ("env=frozen_lake env.ice_share=0.1", "from 0.6 to 1"),
        ("env=countdown env.size=4", "unknown key env.size"),
        ("env=countdown env.prompt=nowhere.j2", "or a template file"),
        ("env=reasoning_gym env.generator=chainsum", "no generator 'chainsum'"),
        ("env=reasoning_gym env.options.trems=3", "trems"),
        ("env=maths", "data must name"),
    ],
)
def test_a_mistake_is_named(capsys, overrides, message):
    assert main([*COMMON, "mode=check", *overrides.split()]) == 1
    assert message in capsys.readouterr().err


def test_the_example_plays():
    example = ["env=custom", f"env.id={ROOT / 'examples' / 'guess.py'}:Guess", "env.largest=3"]
    config = load_config([*COMMON, *example, "algo=ppo", "rollout.episodes_per_group=1"])
    replies = [GOOD.replace(">a<", f">{guess}<") for guess in ["x", *range(1, 11)]]
    [episode] = play(config, replies)[0].episodes
    assert episode.success and len(episode.turns) <= 4
    assert episode.turns[0].reward_breakdown["format"] == -0.5
