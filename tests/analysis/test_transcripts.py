"""`analysis show`."""

import shutil

import pytest

import agent_trainer as at
from analysis.cli import main
from tests.dumps import write
from tests.helpers import ROOT, ROWS, SMALL_BASE
from tests.scripted import script_runs


def shown(capsys, *arguments):
    capsys.readouterr()
    assert main(["show", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def turn(episode, **fields):
    return {"episode_id": episode, "turn": 0, "input": "Hi", "output": "Ho", "action": ""} | fields


def test_a_lost_row_is_shown_with_its_columns_its_reply_and_its_rewards(
    in_tmp_path, monkeypatch, capsys
):
    def exact(completions, answer):
        return [float(text == right) for text, right in zip(completions, answer, strict=True)]

    script_runs(monkeypatch, lambda prompt, _: "7")
    run = at.evaluate(*SMALL_BASE, eval_dataset=ROWS[6:9], rewards=[exact])
    printed = shown(capsys, run.path)
    assert printed.count("lost (wrong result, from turn 0), score +0") == 2
    assert '"answer": "6"' in printed and "Say 8." in printed and "Say 7." not in printed
    assert "  Reply:\n    7\n  Reward: exact +0" in printed
    [won] = (row["episode_id"] for row in run.turns(evaluation=True) if row["success"])
    assert shown(capsys, run.path, won).startswith(f"Episode {won} of evaluation step 0: won")


def test_the_latest_losses_are_of_different_problems(tmp_path, capsys):
    write(tmp_path / "traj", [turn("old", success=False)], 1)
    rows = [turn(name, success=False, problem_id=name[0]) for name in ("a1", "a2", "b1", "c1")]
    write(tmp_path / "traj", rows, 2)
    write(tmp_path / "traj", [turn("won", success=True)], 3)
    titles = [line for line in shown(capsys, tmp_path, "--count", 2).splitlines() if "step" in line]
    assert [title.split()[1] for title in titles] == ["a1", "b1"]


def test_a_task_with_no_success_is_shown_and_text_stays_text(tmp_path, capsys):
    write(tmp_path / "traj", [turn("e\x1b[2J", output="\x1b]0;title\x07", finish_reason="length")])
    printed = shown(capsys, tmp_path)
    assert "not judged" in printed and "Reply, cut off:" in printed and "\x1b" not in printed
    assert main(["show", str(tmp_path), "absent"]) == 1
    assert "has no episode absent" in capsys.readouterr().err


def test_it_reads_a_run_of_the_first_release(tmp_path, capsys):
    [stored] = ROOT.glob("tests/fixtures/format_1/ppo-*")
    assert "Turn 1" in shown(capsys, shutil.copytree(stored, tmp_path / "run"))


@pytest.mark.parametrize(("winner_ends", "doubts"), [("length", True), ("stop", False)])
def test_a_cut_off_is_a_doubtful_cause_if_winners_had_one(tmp_path, capsys, winner_ends, doubts):
    lost = turn("lost", success=False, finish_reason="length")
    write(tmp_path / "traj", [lost, turn("won", success=True, finish_reason=winner_ends)])
    printed = shown(capsys, tmp_path)
    assert "lost (cut-off replies" in printed and ("may simply be wrong" in printed) == doubts


def test_wins_and_earlier_steps_can_be_asked_for(tmp_path, capsys):
    for step in (1, 2):
        rows = [turn(f"won{step}", success=True), turn(f"lost{step}", success=False)]
        write(tmp_path / "traj", rows, step)
    assert shown(capsys, tmp_path, "--won").startswith("Episode won2 ")
    assert shown(capsys, tmp_path, "--step", 1).startswith("Episode lost1 ")
    assert "has no won episode at step 3" in shown(capsys, tmp_path, "--won", "--step", 3)
