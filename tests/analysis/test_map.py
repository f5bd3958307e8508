import csv
import gzip
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer.commands import run
from analysis.cli import main
from analysis.summary import summarise
from envs.sokoban.maps import parse_map
from tests.dumps import game, write
from tests.helpers import ROOT, load_config


def of_last_map(tmp_path, text):
    reply = "<think>MAP:\n" + "\n".join(map(" ".join, text.split("/"))) + "\nPLAN: x</think>"
    return summarise(1, write(tmp_path, [game()[-1] | {"output": reply}]))


@pytest.mark.parametrize(
    ("written", "changes"),
    [
        ("######/#_O??#/#_X??#/#P_??#/#__??#/######", {"exact": 100}),
        ("??????/#_O??#/#_X??#/#P_??#/#__??#/######", {"retention": 50, "row0": 100}),
        (
            "######/#__??#/#_X??#/#P_??#/#__??#/######",
            {"retention": 500 / 6, "inner_retention": 50, "recall": 50},
        ),
        ("######/#_O??#/#_X??#/#_P??#/#__??#/######", {"perception": 700 / 9, "position": 0}),
        ("######/#_O__#/#_X??#/#P_??#/#__??#/######", {"hallucination": 25}),
        ("######/#_O??#/#_X??#/#P_??#/#__??#/#####P", {}),
    ],
    ids=["exact", "forgot the top", "forgot the target", "misplaced", "guessed", "two players"],
)
def test_each_kind_of_mistake_moves_its_own_metric(tmp_path, written, changes):
    expected = dict.fromkeys(
        ["map", "position", "perception", "retention", "inner_retention", "recall"], 100
    )
    expected |= {"row0": 0, "hallucination": 0, "exact": 0} | changes
    summary = of_last_map(tmp_path, written)
    assert {name: summary[f"{name}_pct"] for name in expected} == pytest.approx(expected)


def test_no_map_is_not_exact_and_has_no_cell_metrics(tmp_path):
    summary = of_last_map(tmp_path, "#####/#_O?#")
    assert (summary["map_pct"], summary["exact_pct"], summary["perception_pct"]) == (0, 0, None)


def test_score_is_over_episodes_and_retention_is_by_age(tmp_path):
    summary = summarise(1, write(tmp_path, game() + game([], "b", score=0.0, action=None)))
    assert (summary["n"], summary["score"], summary["act_pct"]) == (4, 0.5, 75)
    assert summary["retention_by_age"] == [100, 100, None, None, None]


@given(st.text("#_P? \n<`x", max_size=30))
def test_a_parsed_map_has_the_boards_shape(text):
    rows = parse_map("MAP:" + text, 2, 2)
    assert rows is None or [len(row) for row in rows] == [2, 2]


def test_flags_choose_steps_and_show_episodes_as_harmless_text(tmp_path, capsys):
    (tmp_path / "traj").mkdir()
    for step in (1, 2, 10):
        write(tmp_path / "traj", game(output="\x1b[2J[bold]") + game(episode="b"), step)

    def shown(*flags):
        assert main(["map", str(tmp_path), *flags]) == 0
        return capsys.readouterr().out

    def steps(*flags):
        return [line.split()[0] for line in shown(*flags).split("\n\n")[0].splitlines()[1:]]

    assert (steps(), steps("--every", "2"), steps("--steps", "10", "1")) == (
        ["1", "2", "10"],
        ["2", "10"],
        ["10", "1"],
    )
    detail = shown("--episode_detail", "2", "--max_eps", "1")
    assert "Episode a" in detail and "Episode b" not in detail
    assert "\x1b" not in detail and "\\x1b[2J[bold]" in detail
    assert main(["map", str(tmp_path), "--steps", "3"]) == 1
    assert "it has 1, 2, 10" in capsys.readouterr().err


def test_a_task_without_a_board_shows_no_zeros(tmp_path, capsys):
    assert main(["map", str(write(tmp_path, game(info={})))]) == 0
    assert capsys.readouterr().out.splitlines()[1].count("n/a") == 9


def test_files_read_the_same_however_they_were_saved(tmp_path):
    path = write(tmp_path, game())
    text, expected = path.read_text(encoding="utf-8"), summarise(1, path)
    for data in (
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "\r\n\r\n").encode(),
    ):
        path.write_bytes(data)
        assert summarise(1, path) == expected
    (tmp_path / "1.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert summarise(1, tmp_path / "1.jsonl.gz") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"episode_id": "a", "tu', "line 4 is cut short"),
        ("[]\n", "line 4 is not a JSON object"),
        ('{"episode_id": "a", "turn": "0", "output": ""}\n', "'turn'"),
        (json.dumps(game(format_version=99)[0]), "upgrade"),
        (json.dumps(game(info=game()[0]["info"] | {"seen": []})[0]), "broken board"),
    ],
)
def test_a_bad_row_is_reported_with_its_place(tmp_path, capsys, line, message):
    with write(tmp_path, game()).open("a") as file:
        file.write(line)
    assert main(["map", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err


def test_json_and_csv_hold_the_same_figures(tmp_path, capsys):
    write(tmp_path, game(), 3)
    write(tmp_path, game(info={}), 20)
    assert main(["map", str(tmp_path), "--json"]) == 0
    objects = json.loads(capsys.readouterr().out)
    known = {"step": 3, "n": 3, "score": 1, "act_pct": 100, "map_pct": 100, "position_pct": 100}
    assert objects[0].items() >= (known | {"row0_pct": 0}).items()
    assert main(["map", str(tmp_path), "--csv"]) == 0
    rows = csv.DictReader(capsys.readouterr().out.splitlines())
    for row, expected in zip(rows, objects, strict=True):
        ages = expected.pop("retention_by_age")
        assert [float(v) if v else None for v in row.values()] == [*expected.values(), *ages]


@pytest.mark.parametrize("size", [5, 7])
def test_the_teacher_scores_100(tmp_path, size):
    settings = ["mode=eval", "eval.agent=teacher", "eval.episodes=20", "log.report=false"]
    folder = run(load_config([*settings, f"env.size={size}", f"run.dir={tmp_path}"]))
    summary = summarise(0, folder / "eval" / "0.jsonl")
    assert (summary.pop("hallucination_pct"), summary.pop("row0_pct")) == (0, 0)
    assert {value for name, value in summary.items() if name.endswith("_pct")} == {100}


def test_memory_does_not_grow_with_the_turns(tmp_path):
    rows = [row | {"input": "x" * 5000} for n in range(300) for row in game(episode=n)]
    path = write(tmp_path, rows)
    tracemalloc.start()
    summarise(1, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 10


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "analysis", "map", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--episode_detail" in done.stdout and "numpy" not in done.stderr
