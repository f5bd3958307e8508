"""Reading a dataset, and holding some of it out."""

import csv
import json
import random

import datasets
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer.config.compose import load_config
from agent_trainer.config.python_call import as_rows
from agent_trainer.data import dataset_task
from agent_trainer.data.held_out import hold_out
from agent_trainer.data.rows import read_dataset
from agent_trainer.errors import UserError
from agent_trainer.user_code.fingerprint import given as from_python
from tests.helpers import ROWS, SMALL_BASE, write_rows
from tests.scripted import play, play_rows
from tests.users_hooks import constant


def read(data):
    data = from_python(as_rows(data)) if not isinstance(data, str) else data
    return read_dataset(data, "env.data", None, "train", needs_prompt=True)


def test_every_kind_of_dataset_gives_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "a.json").write_text(json.dumps(ROWS, indent=1))
    pandas.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [["My rows"], ["Prompt", "answer"], *(row.values() for row in ROWS)]
        )
    (repository := tmp_path / "repository").mkdir()  # As the hub's client finds it after download.
    write_rows(repository / "train.jsonl")
    files = [write_rows(tmp_path / "a.jsonl"), *tmp_path.glob("a.*"), repository]
    for data in [*map(str, files), ROWS, datasets.Dataset.from_list(ROWS), pandas.DataFrame(ROWS)]:
        assert read(data) == ROWS


def test_a_footnote_is_no_row_and_a_table_with_no_prompt_finds_its_delimiter(tmp_path):
    (file := tmp_path / "a.csv").write_text("prompt,answer\na,1\nExported on Monday\n")
    with pytest.raises(UserError, match="line 3, has one cell"):
        read(str(file))
    file.write_text("word;other\nsun;dog\n")
    assert read_dataset(str(file), "", None, "train", False) == [{"word": "sun", "other": "dog"}]


def test_a_gap_is_none_in_every_row():
    rows = [{"prompt": "a", "hint": "x"}, {"prompt": "b"}]
    assert read(rows)[1] == read(pandas.DataFrame(rows))[1] == {"prompt": "b", "hint": None}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "holds no rows"),
        (["Hello"], "row 1 is a str"),
        ([{"question": "a"}], "row 1 has no prompt.*columns are question"),
        ([{"prompt": "a"}, {"prompt": " "}], "row 2 has no prompt"),
        ([{"prompt": 3}], "give text, or a list of messages"),
        ([{"prompt": [{"role": "robot", "content": "a"}]}], "message 1, role"),
        ([{"prompt": "a", "completions": "b"}], "column completions.*rename"),
        ({"train": ROWS, "test": ROWS}, "give one split"),
        ("absent.jsonl", "no file"),
    ],
)
def test_rows_that_cannot_be_used_say_why(data, message):
    with pytest.raises(UserError, match=message):
        read(data)


@given(st.integers(2, 60), st.floats(0.01, 0.99), st.randoms())
def test_the_split_has_two_sides_that_share_no_prompt_whatever_the_order(count, share, rng):
    rows = [{"prompt": f"p{n % count}", "n": n} for n in range(5 * count)]
    training, held_out = hold_out(rows, share)
    assert training and held_out and len(training) + len(held_out) == len(rows)
    assert {row["prompt"] for row in training}.isdisjoint(row["prompt"] for row in held_out)
    assert hold_out(rng.sample(rows, len(rows)), share)[1] == held_out


def test_a_sorted_file_is_held_out_evenly_and_more_rows_move_none():
    rows = [{"prompt": f"p{n}", "level": n // 2000} for n in range(4000)]
    held_out = hold_out(rows, 0.1)[1]
    assert 340 < len(held_out) < 460 and 35 < sum(row["level"] for row in held_out[:100]) < 65
    assert [row for row in held_out if not row["level"]] == hold_out(rows[:2000], 0.1)[1]


def test_an_object_in_a_cell_is_hashed_by_its_contents():
    class Cell:
        pass

    first, second = ([{"n": n, "cell": Cell()} for n in range(50)] for _ in range(2))
    assert [row["n"] for row in hold_out(first, 0.2)[1]] == [
        row["n"] for row in hold_out(second, 0.2)[1]
    ]


def test_rows_that_share_one_prompt_are_split_by_their_other_columns():
    rows = [{"prompt": "Play.", "seed": random.Random(n).random()} for n in range(100)]
    assert 5 < len(hold_out(rows, 0.2)[1]) < 40


async def problems(source):
    training, count = source.task.problems, source.task.problems._evaluated(256)
    return [
        {pick(n).options["problem"]["prompt"] for n in range(number)}
        for pick, number in ((training.training, 80), (training.evaluation, count))
    ]


def test_a_test_set_replaces_the_share_and_an_overlap_is_named(caplog):
    test_set = [{"prompt": "New."}, ROWS[0]]
    trained, tested = play_rows([], rewards=constant, eval_dataset=test_set, then=problems)
    assert (len(trained), tested) == (40, {"New.", "Say 0."})
    assert "1 of the 2 rows" in caplog.text


@pytest.mark.parametrize(("data", "split"), [("null", "test"), ("org/other", "train")])
def test_a_hub_test_set_takes_the_split_if_nothing_else_does(monkeypatch, data, split):
    def rows_of(name, key, subset, split, **options):
        return [{"prompt": f"{name} {split}"}]

    async def evaluated(source):
        return source.task.problems.evaluation(0).options["problem"]["prompt"]

    monkeypatch.setattr(dataset_task, "read_dataset", rows_of)
    own = ["mode=eval", f"env.data={data}", "env.eval_data=org/set", "env.split=test"]
    config = load_config(
        [*SMALL_BASE, "env=dataset", "env.rewards=[tests.users_hooks:lottery]", *own]
    )
    assert play(config, [], then=evaluated)[0] == f"org/set {split}"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.eval_share=0", "no row is held out"),
        ("env.eval_share=1", "none is left to train on"),
        ("env.eval_split=test", "is for hub datasets"),
        ("env.reward_weights=[1,2]", "one for each"),
        ("env.success_reward=other", "one of constant"),
        ("env.rewardz=1", r"Did you mean env\.rewards"),
        ("warm_start.steps=1", r"warm_start\.data"),
    ],
)
def test_settings_that_cannot_work_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        play_rows([], override, rewards=constant)


def test_the_nulls_that_a_dataset_pads_calls_with_are_left_out():
    def row(**arguments):
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        return {"prompt": [{"role": "assistant", "content": "", "tool_calls": [call]}]}

    rows = [row(a=1), row(b=2)]
    assert read(datasets.Dataset.from_list(rows)) == read(rows)


@pytest.mark.parametrize("name", ["Amount, USD", "Amount\n(USD)"])
def test_a_quoted_name_in_the_header_shifts_no_column(tmp_path, name):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["prompt", name, "answer"], ["Who owes?", 12, "Bob"]])
    [row] = read(str(tmp_path / "a.csv"))
    assert list(row.values()) == ["Who owes?", "12", "Bob"] and row["answer"] == "Bob"
