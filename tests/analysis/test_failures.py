"""`analysis failures`."""

import json
import random

import pytest

import agent_trainer as at
from analysis.cli import main
from analysis.failures.causes import cause_of
from benchmarks.why_lost import can_be_won
from envs.sokoban import SokobanEnv
from tests.dumps import game, map_reply, write
from tests.helpers import ROWS, SMALL_BASE
from tests.scripted import script_runs


def turns(actions, states=None, end="max_turns", **fields):
    """A space stands for a malformed reply."""
    return [
        {
            "episode_id": "e",
            "turn": number,
            "output": "text",
            "action": action.strip() or None,
            "info": {"state_key": states[number]} if states else {},
            "end_reason": end,
            "success": False,
            **fields,
        }
        for number, action in enumerate(actions)
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (turns("ab  cdef"), ("malformed replies", 2)),
        (turns("ab cdefg"), ("turn limit", 7)),
        (turns("abcde ", end="terminated"), ("malformed replies", 5)),
        (turns("a  d", finish_reason="length"), ("cut-off replies", 1)),
        (turns("abcd", finish_reason="length"), ("turn limit", 3)),
        (turns("a", finish_reason="length", action="<think>text"), ("cut-off replies", 0)),
        (turns("a", finish_reason="stop", action="text", end="terminated"), ("wrong result", 0)),
        (turns("abbbc", "01112"), ("repeated action", 1)),
        (turns("aaalrlrlrlr", "00001010101"), ("repeated action", 0)),
        (turns("bbbbb", "01234"), ("turn limit", 4)),
        (turns("xlrlrlr", "0121212"), ("cycle", 1)),
        (turns("xlrlr", "01212"), ("turn limit", 4)),
        (turns("abccc"), ("repeated action", 2)),
        (turns("cccab"), ("turn limit", 4)),
        (turns("xababab"), ("cycle", 1)),
        (turns("aaa", end="terminated"), ("wrong result", 2)),
        (turns("ab", end="context_full"), ("context full", 1)),
        (turns("aaa", failure_cause="drowned"), ("drowned", 0)),
    ],
)
def test_each_rule_names_its_cause_and_its_turn(rows, cause):
    assert cause_of(rows) == cause


def test_a_deadlock_is_put_with_the_map_of_its_turn():
    rows = game(["Down", "Right", "Right"], end_reason="max_turns")
    assert cause_of(rows) == ("deadlock, right map", 2)
    rows[2]["output"] = map_reply("######/#____#/#_PX_#/#____#/#____#/######")
    assert cause_of(rows) == ("deadlock, wrong map", 2)
    rows[2]["output"] = "<answer>Right</answer>"
    assert cause_of(rows[:3]) == ("deadlock, no map", 2)  # The last move counts too.
    rows[1]["action"] = "Up"  # These are not Sokoban's rules.
    assert cause_of(rows)[0] == "turn limit"


@pytest.mark.parametrize(("boxes", "per_turn"), [(1, 1), (2, 1), (1, 2)])
def test_an_independent_search_agrees_with_every_deadlock_and_finds_no_other(boxes, per_turn):
    env, deadlocks = SokobanEnv(6, boxes, actions_per_turn=per_turn), 0
    for seed in range(40):
        rng, rows, info, dead_at = random.Random(seed), [], env.reset(seed=seed)[1], None
        while len(rows) < 12 and not info["success"]:
            action = " || ".join(rng.choices(env.legal_actions(), k=per_turn))
            rows.append(
                {"turn": len(rows), "output": env.teacher(), "action": action, "info": info}
            )
            info = env.step(action)[4]
            if dead_at is None and not can_be_won(info["board"]):
                dead_at = len(rows) - 1
        name, turn = cause_of(rows)
        assert (turn if name.startswith("deadlock") else None) == dead_at
        deadlocks += dead_at is not None
    assert 5 < deadlocks < 40


def counted(capsys, *arguments):
    capsys.readouterr()
    assert main(["failures", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_only_lost_first_episodes_are_counted_and_the_others_are_named(tmp_path, capsys):
    kinds = {
        "won": {"success": True},
        "lost\x1b[2J": {},
        "silent": {"success": None},
        "broken": {"error": "it raised"},
        "unjudged": {"unjudged": True},
        "scored": {"success": None, "task": "other"},
        "branch": {"parent_id": "won"},
    }
    rows = [row for name, own in kinds.items() for row in turns("aaa", episode_id=name, **own)]
    write(tmp_path / "traj", rows, 3)
    write(tmp_path / "eval", turns("ab"), 4)
    training, evaluation = counted(capsys, tmp_path)
    assert [training[name] for name in ("episodes", "lost", "failed", "unknown")] == [6, 2, 1, 2]
    assert training["causes"]["repeated action"]["examples"][1] == {"episode": "silent", "turn": 0}
    assert counted(capsys, tmp_path, "--steps", 4) == [evaluation]
    assert main(["failures", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert "lost\\x1b[2J (turn 0), silent (turn 0)" in printed and "1 episode(s) failed" in printed
    assert main(["failures", str(tmp_path), "--steps", "9"]) == 1


@pytest.mark.parametrize("winners_end", ["length", "stop"])
def test_a_cut_off_is_doubted_if_winners_were_cut_off_too(tmp_path, capsys, winners_end):
    def free_form(name, success, finish):
        [row] = turns("a", episode_id=name, success=success, finish_reason=finish)
        return row | {"action": ""}

    write(tmp_path / "traj", [free_form("a", False, "length"), free_form("b", True, winners_end)])
    assert main(["failures", str(tmp_path)]) == 0
    assert ("may simply be wrong" in capsys.readouterr().out) == (winners_end == "length")


def broken(city: str) -> str:
    """Looks a city up."""
    raise KeyError(city)


def nothing(completions, **columns):
    return [0.0] * len(completions)


def test_a_tool_and_an_environment_name_their_own_causes(in_tmp_path, monkeypatch, capsys):
    call = '<tool_call>{"name": "broken", "arguments": {"city": "Oslo"}}</tool_call>'
    script_runs(monkeypatch, lambda prompt, _: "No idea." if call in prompt else call)
    settings = [*SMALL_BASE, "rollout.max_reply_tokens=99", "run.eval_every=0", "run.steps=1"]
    run = at.train(*settings, dataset=ROWS, rewards=[nothing], tools=[broken])
    assert counted(capsys, run.path)[0]["causes"]["failed tool"]["count"] == 6

    lake = at.evaluate(
        "env=frozen_lake", "eval.agent=random", "eval.episodes=20", "log.report=false"
    )
    holes = {
        r["episode_id"]
        for r in lake.turns()
        if r["end_reason"] == "terminated" and not r["success"]
    }
    assert counted(capsys, lake.path)[0]["causes"]["fell into a hole"]["count"] == len(holes) > 0
