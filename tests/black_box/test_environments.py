"""The registered environments, `envs.sokoban` and `envs.challenge`."""

import shutil
from pathlib import Path

import gymnasium
import pytest

from envs.challenge import Rejected
from envs.sokoban import Board, SearchLimitError, SokobanEnv, generate, read_levels, solve
from tests.black_box.support import assert_holds, data
from tests.black_box.user_envs import SetParity

CONFIGS = data("configs")
CORRIDOR = "######\n#PX_O#\n######"


def make(preset, **more):
    """Gives the environment all the keys that its preset had in the first release."""
    own = CONFIGS["commands"][f"env={preset}"]
    gone = own.get("without", "").split()
    keys = {
        key: value for key, value in CONFIGS["default"]["env"].items() if f"env.{key}" not in gone
    }
    keys |= own["set"].get("env", {}) | more
    del keys["name"]
    return gymnasium.make(keys.pop("id"), disable_env_checker=True, **keys).unwrapped


@pytest.mark.parametrize("preset", data("openings"))
def test_a_seed_gives_the_prompt_and_the_problem_that_it_gave(preset):
    env, found = make(preset), {}
    for split, seed in (("eval", 0), ("train", 2**30)):
        observation, info = env.reset(seed=seed, options={"split": split})
        found[split] = {"observation": observation, "problem_id": info.get("problem_id")}
    assert_holds(found | {"system_prompt": env.system_prompt}, data("openings")[preset])


def test_maths_judges_the_answers_of_a_file():
    Path("sums.jsonl").write_text('{"problem": "What is 1 + 1?", "answer": "2"}\n')
    env = make("maths", data="sums.jsonl")
    for answer, reward in (("2", 1), ("3", 0)):
        assert "What is 1 + 1?" in env.reset(seed=0, options={"problem": env.problems()[0]})[0]
        assert env.step(answer)[1:3] == (reward, True)


def test_reasoning_gym_takes_a_generators_options():
    env = make("reasoning_gym", options={"max_terms": 2})
    assert env.reset(seed=0, options={"split": "eval"})[0]
    assert_holds(env.step("no number")[4], {"success": False})


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
@pytest.mark.parametrize(("preset", "action"), [("code", "x = 1"), ("workspace", "done")])
def test_the_sandboxed_tasks_fail_a_wrong_answer(preset, action):
    env = make(preset, data="example")
    assert env.reset(seed=0, options={"problem": env.problems()[0]})[0]
    _, reward, _, _, info = env.step(action)
    env.close()
    assert reward == 0 and not info["success"]


def test_boards_are_read_generated_and_solved():
    Path("levels.xsb").write_text("; A title\n######\n#@$ .#\n######\n")
    assert read_levels("levels.xsb") == [Board.parse(CORRIDOR)]
    assert solve(Board.parse(CORRIDOR)) == ["Right", "Right"]
    assert solve(Board.parse("#####\n#XPO#\n#####")) is None
    board = generate(7, 6, 1, (5, 5))
    with pytest.raises(SearchLimitError):
        solve(board, max_states=1)
    moves = solve(board)
    assert len(moves) == 5
    for move in moves:
        board = board.move(move)
    assert board.solved and len(board.rows()) == 6


@pytest.mark.parametrize(
    ("scheme", "rewards"), [("pomdp", [-0.01, 0.3, 1.3]), ("classic", [-0.1, -0.1, 10.9])]
)
def test_sokoban_pays_what_the_manual_says(scheme, rewards):
    env = SokobanEnv(rewards=scheme)
    observation, _ = env.reset(seed=0, options={"problem": CORRIDOR})
    assert observation == "# # #\n# P X\n# # #\nPosition: (1, 1) | Step: 0 | Boxes on target: 0/1"
    steps = [env.step(move) for move in ("Up", "Right", "Right")]
    assert [step[1] for step in steps] == pytest.approx(rewards)
    assert [step[2] for step in steps] == [False, False, True] and steps[-1][4]["success"]


def test_a_challenge_is_an_environment():
    challenge = SetParity()
    assert challenge.reset(seed=0)[0] == "Name a number up to 9."
    assert_holds(challenge.step("3")[4], {"task": {"id": "n3", "number": 3}})
    challenge.reset(seed=0)
    assert challenge.step("10")[4]["rejection"] == Rejected("too_large").reason == "too_large"
