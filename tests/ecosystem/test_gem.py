"""GEM, with the real package. `make test-ecosystem` installs it."""

import importlib.util
import logging
import re

import pytest

from envs.libraries.gem import GemEnv
from tests.libraries import documented, sweep, trains

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("gem"), reason="run make test-ecosystem"),
    pytest.mark.usefixtures("offline"),
]
GUESS = "game:GuessTheNumber-v0-easy"


@pytest.mark.parametrize("name", [GUESS, "rg:leg_counting"])
def test_it_trains_and_leaves_logging_alone(name):
    last = trains(*documented("env=gem"), f"env.id={name}").metrics[-1]
    assert (last["eval/random_success"] is not None) == (name == GUESS)
    assert logging.getLogger().level == logging.WARNING


def test_every_game_plays_unless_it_needs_a_download_or_is_broken():
    GemEnv(GUESS)
    from gem.envs.registration import ENV_REGISTRY

    games = [name for name in ENV_REGISTRY if name.startswith("game:")]
    broken = {
        name for name, reason in sweep(GemEnv, games).items() if "nltk.download" not in reason
    }
    assert len(games) == 37
    assert broken == {"game:FifteenPuzzle-v0-random", "game:Crosswords-v0-random"}


def test_a_near_miss_is_paid_but_is_no_success():
    env, ends = GemEnv(GUESS, {"max_turns": 1}), set()
    for guess in range(1, 11):
        env.reset(seed=4)
        _, reward, _, _, info = env.step(f"\\boxed{{{guess}}}")
        ends.add((reward == 1, reward > 0, info["success"]))
    assert {(True, True, True), (False, True, False)} <= ends and (False, True, True) not in ends
    env.reset(seed=4)
    assert env.step("<think>\\boxed{3}</think>no idea")[4]["invalid_action"]


def test_no_question_is_both_trained_and_evaluated_on():
    env = GemEnv("rg:leg_counting", {"size": 20})
    asked = [
        {env.reset(seed=seed, options={"split": split})[0] for seed in range(30)}
        for split in ("train", "eval")
    ]
    assert all(asked) and not asked[0] & asked[1] and re.search("legs", min(asked[0]))


def test_a_question_comes_with_the_format_that_is_scored():
    env = GemEnv("rg:leg_counting")
    env.reset(seed=0)
    assert r"\boxed{}" in env.system_prompt
    assert env.step(f"\\boxed{{{env._env.data['answer']}}}")[4]["success"]


def test_questions_that_accept_every_answer_are_refused():
    with pytest.raises(ValueError, match="use env=reasoning_gym"):
        GemEnv("rg:game_of_life_halting")
