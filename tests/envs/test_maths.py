import json
import threading

import pyarrow
import pyarrow.parquet
import pytest

from agent_trainer.commands import run
from agent_trainer.config.compose import load_config
from envs import tables
from envs.maths import MathsEnv
from tests.helpers import jsonl, small_settings
from tests.scripted import script_runs

PAIRS = [("What is 6 \u00d7 7, roughly?", "42"), ('Halve "one".\nBe exact.', "0.5")]
CSV = 'problem,answer\n"What is 6 \u00d7 7, roughly?",42\n"Halve ""one"".\nBe exact.",0.5\n'
OPENING = (
    "Solve the following math problem step by step. The last line of your response should be of "
    "the form Answer: $Answer (without quotes) where $Answer is the answer to the problem.\n\n"
)
CLOSING = '\n\nRemember to put your answer on its own line after "Answer:".'
LAYOUTS = {
    "aime": lambda p, a: {"ID": "2024-I-1", "Problem": p, "Solution": "Long.", "Answer": float(a)},
    "gsm8k": lambda p, a: {"question": p, "answer": f"First 3, then 4.\n#### {a}"},
    "dapo": lambda p, a: {
        "prompt": [{"role": "user", "content": OPENING + p + CLOSING}],
        "reward_model": {"ground_truth": a, "style": "rule-lighteval/MATH_v2"},
    },
}


def pairs(data, **options):
    return [(p["problem"], p["answer"]) for p in MathsEnv(str(data), **options).problems()]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_published_layouts_load_and_repeats_count_once(tmp_path, layout, suffix):
    rows, file = [LAYOUTS[layout](*pair) for pair in PAIRS * 2], tmp_path / f"my data.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    else:
        lines = "\r\n\r\n".join(map(json.dumps, rows))
        file.write_text(lines if suffix == "jsonl" else json.dumps(rows, indent=1), "utf-8-sig")
    assert pairs(file) == PAIRS


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode(),
        ("My problems\n\n" + CSV + ",\n").replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("problem,answer", '"Question";Final Answer').replace('",', '";').encode(),
        CSV.replace("m,a", "m\ta").replace('",', '"\t').encode("utf-16"),
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, data):
    (tmp_path / "p.CSV").write_bytes(data)
    assert pairs(tmp_path / "p.CSV") == PAIRS


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("5e-05", "0.00005"),
        ("1.200E+03", "1200"),
        ("\uff14\uff12", "42"),
        ("-1\xa0200", "-1200"),
        ("2e-1", "2e-1"),
        ("025", "025"),
    ],
)
def test_numbers_as_programs_and_keyboards_write_them(tmp_path, written, meant):
    (tmp_path / "p.csv").write_text(f"problem,answer\nHow much?,{written}\n", "utf-8")
    assert pairs(tmp_path / "p.csv") == [("How much?", meant)]


def test_a_dataset_loads_through_the_datasets_library(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "set").mkdir()
    for split, pair in zip(("train", "test"), PAIRS, strict=True):
        (folder / f"{split}.jsonl").write_text(json.dumps(LAYOUTS["dapo"](*pair)))
    assert pairs(folder) + pairs(folder, split="test") == PAIRS
    with pytest.raises(ValueError, match="split=dev"):
        pairs(folder, split="dev")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("p.jsonl", b'{"problem": "a", "answer": 1}\n{"problem": "b"', "line 2, is not valid JSON"),
        ("p.jsonl", b'\n{"problem": "a", "answer": null}', "line 2, has no answer"),
        ("p.jsonl", b'{"text": "a", "label": 1}', "has the columns text, label"),
        ("p.jsonl", b"7", "not an object"),
        ("p.csv", b"problem,answer\nAdd 1, 2,3", "line 2, has more cells"),
        ("p.csv", b'problem,answer\n"Open,3\nNext,4', "not valid CSV"),
        ("p.csv", b"problem;answer\nHalf;0,5", "decimal comma"),
        ("p.csv", b"problem,answer\nCaf\xe9,1", "line 2, is not UTF-8"),
        ("p.csv", b"a,b\n1,2", "is a header with the columns"),
        ("p.xlsx", b"", "must end in one of"),
        ("p.csv", b" " * 999, "is over"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, monkeypatch, name, data, message):
    monkeypatch.setattr(tables, "MAX_DATA_MIB", 500 / 2**20)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        pairs(tmp_path / name)


@pytest.mark.parametrize(
    ("truth", "right", "wrong"),
    [
        (
            "033",
            ["33", "$33$", r"\boxed{33}", "33.0"],
            ["34", "33 or 34", r"\boxed{34} \boxed{33}"],
        ),
        (r"\frac{1}{2}", ["0.5", "1/2", r"\(\dfrac{2}{4}\)"], ["2", "half", "}"]),
        (r"2\sqrt{2}", [r"\sqrt{8}"], ["2", "9" * 999]),
        ("1,000", ["1000"], ["1"]),
    ],
)
def test_equal_answers_pass_and_hedges_do_not(truth, right, wrong):
    env = MathsEnv("unread")
    env.reset(options={"problem": {"id": "1", "problem": "?", "answer": truth}})
    assert {a: env.step(a)[1] for a in right + wrong} == {a: a in right for a in right + wrong}


def test_a_run_holds_out_the_first_problems(tmp_path):
    (file := tmp_path / "p.csv").write_text(CSV, "utf-8")
    settings = ["env=maths", f"env.data={file}", "mode=eval", "eval.agent=optimal"]
    folder = run(load_config([*settings, "eval.episodes=1", f"run.dir={tmp_path / 'run'}"]))
    [row] = jsonl(folder / "eval" / "0.jsonl")
    assert (row["input"], row["success"]) == (PAIRS[0][0], True)


@pytest.mark.slow
def test_an_answer_that_stalls_is_wrong_off_the_main_thread_too(tmp_path, monkeypatch):
    (file := tmp_path / "p.csv").write_text("problem,answer\nSimplify.,x+1\n")
    script_runs(monkeypatch, lambda *_: "<think>Long enough.</think><answer>(x+y+z)^{900}</answer>")
    own = ["env=maths", f"env.data={file}", "mode=eval", "eval.episodes=1", f"run.dir={tmp_path}/r"]
    thread = threading.Thread(target=run, args=[load_config(small_settings(*own))], daemon=True)
    thread.start()
    thread.join(180)
    [row] = jsonl(tmp_path / "r" / "eval" / "0.jsonl")
    assert (row["action"], row["success"], row["error"]) == ("(x+y+z)^{900}", False, None)
