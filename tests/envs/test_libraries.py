"""TextArena, TextWorld, MiniGrid and gymnasium's own environments, with the real packages."""

import random
import sys

import pytest

import agent_trainer as at
from analysis.maps import Reading
from envs.libraries import require, textworld
from envs.libraries.discrete import DiscreteEnv
from envs.libraries.minigrid import MiniGridEnv
from envs.libraries.textarena import TextArenaEnv
from tests.helpers import SMALL_BASE
from tests.libraries import documented, sweep, trains

pytestmark = pytest.mark.usefixtures("offline")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "more"),
    [("textarena", []), ("textarena", ["env.id=2048-v0"]), ("minigrid", []), ("gymnasium", [])],
)
def test_a_library_trains_by_the_name_of_its_game(library, more):
    last = trains(*documented(f"env={library}"), *more, "rollout.max_turns=2").metrics[-1]
    is_sudoku = library == "textarena" and not more  # Its legal moves are not known.
    assert (last["eval/random_success"] is None) == is_sudoku and last["eval/success"] == 0


def test_a_wrong_name_and_a_missing_library_name_the_fix(monkeypatch):
    with pytest.raises(at.UserError, match=r"Did you mean env.id=TicTacToe-v0\?"):
        at.train(*SMALL_BASE, "env=textarena", "env.id=TicTacTo-v0")
    with pytest.raises(at.UserError, match=r"Did you mean env.players\?"):
        at.train(*SMALL_BASE, "env=textarena", "env.id=Nim-v0", "env.player=2")
    monkeypatch.setitem(sys.modules, "minigrid", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'agent-trainer\[minigrid\]'"):
        require("minigrid", "minigrid")


def textarena_games():
    """The first registered version of each game."""
    games = {}
    for name in require("textarena", "textarena").envs.registration.ENV_REGISTRY:
        games.setdefault(name.partition("-v")[0], name)
    return list(games.values())


def test_every_textarena_game_plays_unless_it_needs_the_network_or_is_broken():
    games = textarena_games()
    failures = sweep(TextArenaEnv, games)
    causes = {
        "Resource 'words' not found": 9,
        "OpenRouter API key": 4,
        "SyntaxError": 6 if sys.version_info < (3, 12) else 1,
    }
    for cause, most in causes.items():
        assert sum(cause in reason for reason in failures.values()) <= most
    others = {
        name for name, reason in failures.items() if not any(map(reason.__contains__, causes))
    }
    assert len(games) == 96 and {name.partition("-v")[0] for name in others} == {
        *("BabyAiText", "CharacterConclave", "ScorableGames"),
        *("UsedCar", "UsedCarNegotiation", "Bandit", "Set"),
    }


def test_the_moves_that_a_textarena_game_is_said_to_allow_are_legal():
    games = textarena_games()
    envs = {name: TextArenaEnv(name) for name in set(games) - set(sweep(TextArenaEnv, games, 1))}
    wrong, listing = set(), {name: env for name, env in envs.items() if hasattr(env, "teacher")}
    for name, env in listing.items():
        for seed in range(3):
            env.reset(seed=seed)
            for _ in range(60):
                _, _, ended, _, info = env.step(env.teacher())
                wrong |= {name} if info["invalid_action"] else set()
                if ended:
                    break
    assert not wrong and len(listing) >= 15, sorted(listing)


def test_a_player_is_told_the_rules_once_and_never_its_opponents_reasoning():
    env = TextArenaEnv("TicTacToe-v0")
    observation, info = env.reset(seed=0)
    assert info["player"] == "player_0" and "You are Player 0" in env.system_prompt()
    observation, *_, info = env.step("<think>not [0], secretly</think>[4]")
    assert info["player"] == "player_1" and "You are Player 1" in env.system_prompt()
    assert "secretly" not in observation and observation.count("Current Board") == 1
    assert env.legal_actions() == [f"[{n}]" for n in range(9) if n != 4]
    assert env.step("[4]")[4] == {"player": "player_1", "invalid_action": True}


def test_episodes_of_a_game_that_seeds_the_global_generator_do_not_touch_each_other():
    def boards(groups):
        settings = ("env=textarena", "env.id=2048-v0", "eval.agent=random", "rollout.max_turns=20")
        run = at.evaluate(*SMALL_BASE, *settings, f"eval.episodes={groups}")
        return [row["input"] for row in run.turns() if row["problem_id"] == "seed-0"]

    before = random.getstate()
    assert boards(1) == boards(6) and len(boards(1)) > 5 and random.getstate() == before


def test_blackjack_is_won_exactly_when_it_pays():
    env, ends = DiscreteEnv("Blackjack-v1"), set()
    for seed in range(40):
        assert env.reset(seed=seed)[0].startswith("Your sum")
        _, reward, ended, _, info = env.step("<think>Hit?</think><answer> stick.</answer>")
        ends.add((reward, ended, info["success"]))
    assert ends == {(1, True, True), (0, True, False), (-1, True, False)}


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "CartPole-v1"])
def test_other_discrete_environments_have_a_view_that_follows_their_state(name):
    env = DiscreteEnv(name)
    views = {env.reset(seed=0)[0], *(env.step(action)[0] for action in env.legal_actions())}
    assert len(views) > 1
    with pytest.raises(ValueError, match="not discrete"):
        DiscreteEnv("Pendulum-v1")


def test_an_invalid_reply_costs_as_much_as_a_move():
    env = DiscreteEnv("Taxi-v4")
    env.reset(seed=0)
    steps = [env.step("I would rather not.") for _ in range(10)]
    assert all(reward <= -1 and info["invalid_action"] for _, reward, _, _, info in steps)


def test_2048_pays_its_progress_as_it_goes_and_the_librarys_reward_in_all():
    env, rewards, ended = TextArenaEnv("2048-v0-3x3"), [], False
    env.reset(seed=0)
    while not ended:
        _, reward, ended, _, _ = env.step(env.teacher())
        rewards.append(reward)
    assert sum(rewards[:10]) > 0 and sum(rewards) == pytest.approx(env._game.close()[0][0])


def test_a_puzzle_that_is_not_over_has_paid_its_progress():
    env = TextArenaEnv("FrozenLake-v0")
    env.reset(seed=0)
    steps = [env.step(move) for move in ("[down]", "[right]")]
    assert not steps[-1][2]
    assert sum(step[1] for step in steps) == env._game._get_percentage_completion() > 0


@pytest.mark.parametrize(
    ("game", "move"), [("Cryptarithm-v0", "[S 9]"), ("Countdown-v0", "[0 1 +]")]
)
def test_progress_is_paid_under_its_other_names(game, move):
    env = TextArenaEnv(game)
    env.reset(seed=0)
    _, reward, ended, _, info = env.step(move)
    assert reward > 0 and not ended and not info["invalid_action"]


def test_a_valid_move_is_valid_after_invalid_ones():
    env = TextArenaEnv("Taboo-v0")
    env.reset(seed=0)
    steps = [env.step(move) for move in ("a clue", "[x", "[y", "a clue", "[zzz]")]
    assert [step[4]["invalid_action"] for step in steps] == [False, True, True, False, False]


def test_a_solved_fifteen_puzzle_is_a_success():
    env = TextArenaEnv("FifteenPuzzle-v0")
    env.reset(seed=0)
    env._game.env.env.board[:] = [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12], [13, 14, None, 15]]
    _, reward, ended, _, info = env.step("[left]")
    assert (reward, ended, info["success"]) == (1, True, True)


def test_minigrids_view_is_the_librarys_and_its_maps_are_analysed():
    env, remembered = MiniGridEnv("MiniGrid-DoorKey-8x8-v0"), 0
    _, info = env.reset(seed=3)
    for _ in range(60):
        reply = env.teacher()
        verdicts = Reading.of({"info": info, "output": reply}).verdicts
        assert verdicts["exact"]["map"]
        remembered += len(verdicts["retention"])
        pairs = zip("".join(info["board"]), "".join(info["in_view"]), strict=True)
        shown = [symbol for symbol, mark in pairs if mark == "1"]
        kinds = env._env.gen_obs()["image"][..., 0]
        assert shown.count("_") == (kinds == 1).sum() - (env._env.carrying is None)
        info = env.step(reply.partition("<answer>")[2].partition("<")[0])[4]
    assert remembered
    assert not Reading.of({"info": info, "output": reply.replace("_", "K", 1)}).verdicts["exact"][
        "map"
    ]


def test_minigrid_never_trains_on_a_start_that_it_evaluates():
    env = MiniGridEnv("MiniGrid-Empty-Random-6x6-v0")
    trained, evaluated = (
        {env.reset(seed=seed, options={"split": split})[0] for seed in range(60)}
        for split in ("train", "eval")
    )
    assert len(evaluated) > 5 and not trained & evaluated


@pytest.mark.slow
def test_textworld_generates_games_holds_some_out_and_trains(monkeypatch, tmp_path):
    monkeypatch.setattr(textworld, "_CACHE", str(tmp_path / "games"))
    env = textworld.TextWorldEnv("tw-coin_collector", games=2, options={"level": 2})
    names = {s: env.reset(seed=5, options={"split": s})[1]["problem_id"] for s in ("train", "eval")}
    assert names == {"train": "1", "eval": "0"}
    assert env.step("save")[4] == {"invalid_action": True}
    steps = [env.step(env.optimal_action()) for _ in range(2)]
    assert [(step[1], step[2], step[4]["success"]) for step in steps] == [
        (0, False, False),
        (1, True, True),
    ]
    settings = (
        *documented("env=textworld"),
        "env.games=2",
        "env.options.level=2",
        "warm_start.steps=1",
    )
    monkeypatch.setattr("agent_trainer.data.gym_task._MIN_TEXT_EPISODES", 4)
    run = trains(*settings, "rollout.max_turns=2", "rollout.max_reply_tokens=24")
    assert run.metrics[-1]["eval/random_success"] is not None
    from_files = textworld.TextWorldEnv(str(tmp_path / "games"))
    assert from_files.reset(seed=0)[1]["problem_id"].endswith(".z8")
