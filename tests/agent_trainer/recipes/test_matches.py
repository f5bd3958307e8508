"""Games of several players: self-play, fixed opponents, and results for each seat."""

import re
from functools import cache

import gymnasium
import pytest
from fastapi import FastAPI, Request

import agent_trainer as at
from agent_trainer.config.compose import load_config
from agent_trainer.recipes import matches
from agent_trainer.training.scoring import Algorithm, score_groups
from tests.helpers import SMALL_BASE, wait
from tests.libraries import documented, serving, trains
from tests.scripted import play

pytestmark = pytest.mark.usefixtures("offline")
TICTACTOE = ("env=textarena", "env.id=TicTacToe-v0")
HIGHER = (*SMALL_BASE, "env=game", f"env.id={__file__}:Higher", "rollout.reply_format=raw")


class Higher(gymnasium.Env):
    """Each player names a digit. The higher wins, and the first player is paid 5 just to play."""

    player_names = ("first", "second")

    def __init__(self, bonus=5, next_player="second"):
        self.bonus, self.next_player = bonus, next_player

    def reset(self, *, seed=None, options=None):
        self.said = []
        return "Begin.", {"player": "first"}

    def legal_actions(self):
        return ["1", "2"]

    def step(self, action):
        self.said.append(action)
        if len(self.said) == 1:
            return f"It said {action}.", self.bonus, False, False, {"player": self.next_player}
        lead = (self.said[0] > action) - (self.said[0] < action)
        return "", 0, True, False, {"player_rewards": {"first": lead, "second": -lead}}


def always_two(observation, legal_actions):
    assert legal_actions == ["1", "2"] and observation
    return "2"


def broken(observation, legal_actions):
    return None


def test_in_self_play_each_seat_has_its_own_history_and_baseline():
    config = load_config(["experiment=base", *HIGHER, "rollout.episodes_per_group=2"])
    group, _ = play(config, ["2", "1", "1", "2"])
    assert [e.role_returns for e in group.episodes] == [
        {"first": 6, "second": -1},
        {"first": 4, "second": 1},
    ]
    assert all("Begin." not in episode.turns[1].prompt for episode in group.episodes)
    samples = wait(score_groups([group], Algorithm.of(config.algo), None, 0, 0))
    signs = {sample.key: sample.advantages[0] > 0 for sample in samples}
    assert signs == {("0-0", 0): True, ("0-0", 1): False, ("0-1", 0): False, ("0-1", 1): True}


def test_against_a_function_the_model_takes_each_seat_and_only_its_turns_are_kept():
    settings = [*HIGHER, "env.bonus=0", f"rollout.opponent={__file__}:always_two"]

    async def both(source):
        return [await source.group(index) for index in range(2)]

    groups, _ = play(load_config(["experiment=base", *settings]), ["1", "2", "3"], then=both)
    for group, seat in zip(groups, ("first", "second"), strict=True):
        assert [[turn.role for turn in one.turns] for one in group.episodes] == [[seat]] * 3
        results = [
            (
                one.score,
                one.success,
                *(
                    k.rpartition("/")[2]
                    for k, v in one.metrics.items()
                    if v and k.startswith("vs_")
                ),
            )
            for one in group.episodes
        ]
        assert sorted(results) == [(-1, False, "loss"), (0, False, "draw"), (1, True, "win")]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"rollout.opponent={__file__}:broken", r"opponent broken .* must return its move as text"),
        ("env.next_player=third", "must be among first, second, and 'third' is not"),
    ],
)
def test_a_broken_opponent_or_game_fails_the_episode_and_is_no_win(setting, message):
    group, _ = play(load_config(["experiment=base", *HIGHER, setting]), ["1"])
    for episode in group.episodes:
        assert episode.success is None
        assert re.search(message, episode.error)


def test_settings_that_do_not_suit_the_game_are_refused():
    with pytest.raises(at.UserError, match="choose env=game"):
        at.train(*SMALL_BASE, "env=custom", f"env.id={__file__}:Higher")
    with pytest.raises(at.UserError, match="no game of several players"):
        at.train(*SMALL_BASE, "env=frozen_lake", "rollout.opponent=random")


@cache
def chances(board=" " * 9, mover=0):
    """Of a win for each seat, when both play at random."""
    lines = ("012", "345", "678", "036", "147", "258", "048", "246")
    for seat in (0, 1):
        if any(all(board[int(n)] == str(seat) for n in line) for line in lines):
            return 1 - seat, seat
    after = [
        chances(f"{board[:n]}{mover}{board[n + 1 :]}", 1 - mover)
        for n in range(9)
        if board[n] == " "
    ]
    return tuple(sum(one[seat] for one in after) / max(1, len(after)) for seat in (0, 1))


@pytest.mark.slow
def test_a_random_players_results_are_those_of_the_game_tree(capsys):
    [row] = at.evaluate(*SMALL_BASE, *TICTACTOE, "eval.agent=random", "eval.episodes=400").metrics
    for seat, other in ((0, 1), (1, 0)):
        win, draw, loss = (
            row[f"eval/vs_random/player_{seat}/{n}"] for n in ("win", "draw", "loss")
        )
        assert (win, loss) == pytest.approx((chances()[seat], chances()[other]), abs=0.08)
        assert win + draw + loss == pytest.approx(1)
    assert "as player_1 against random: win" in capsys.readouterr().out


@pytest.mark.slow
def test_self_play_trains_and_its_checkpoint_is_an_opponent():
    first = trains(
        *documented("experiment=tictactoe"),
        "run.eval_every=2",
        "warm_start.steps=20",
        "rollout.max_turns=12",
    )
    assert {row["role"] for row in first.turns(step=2)} == {"player_0", "player_1"}
    against = (f"rollout.opponent={first.path}", f"rollout.eval_opponents=[random,{first.path}]")
    second = trains(*TICTACTOE, *against, "rollout.max_turns=12", model=first)
    assert (
        len(
            [
                name
                for name in second.metrics[-1]
                if name.startswith("eval/") and name.endswith("/win")
            ]
        )
        == 4
    )
    roles = {(row["group_id"], row["role"]) for row in second.turns(step=1)}
    assert roles <= {("0", "player_0"), ("1", "player_1")}


def test_a_model_behind_an_api_is_an_opponent_and_sees_only_its_own_seat():
    app, seen = FastAPI(), []

    @app.post("/v1/chat/completions")
    async def chat(request: Request):
        seen.append((await request.json())["messages"][-1]["content"])
        return {"choices": [{"message": {"content": "~"}}]}  # It beats any digit or letter.

    with serving(app) as address:
        against = (f"rollout.opponent=any@{address}/v1", "env.bonus=0", "run.eval_every=0")
        run = trains(*HIGHER, *against)
    rows = run.turns(step=1)
    assert len(rows) == 6 and seen.count("Begin.") == 6
    assert all(row["success"] == (row["sent_action"] > "~") for row in rows)


@pytest.mark.parametrize(
    ("returns", "result"),
    [
        ((1, 1, -1), "win"),
        ((0, 1, -1), "loss"),
        ((0.5, 0.5), "draw"),
        ((1, 1), "win"),
        ((-1, -1), "loss"),
    ],
)
def test_teams_win_together_and_a_shared_return_is_judged_by_its_size(returns, result):
    assert matches._result(dict(zip("abc", returns, strict=False)), "a") == result


def nonsense(observation, legal_actions):
    return "nonsense"


def test_an_opponent_that_forfeits_before_the_model_moves_is_a_scored_win_and_is_shown():
    settings = ["experiment=base", *SMALL_BASE, *TICTACTOE, f"rollout.opponent={__file__}:nonsense"]
    group, _ = play(load_config(settings), then=lambda source: source.group(1))
    for one in group.episodes:
        assert (one.turns, one.score, one.success) == ((), 1, True)
        assert one.metrics["opponent_invalid_share"] == 1
