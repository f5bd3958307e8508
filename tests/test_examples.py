"""The examples, the README's first lines and the how-tos run as they are written."""

import os
import re
import runpy
import subprocess
import sys
from functools import partial

import nbformat
import pytest
from nbclient import NotebookClient
from transformers import AutoModelForCausalLM

import agent_trainer as at
from agent_trainer import api
from tests.helpers import ROOT, SMALL_BASE, SMOLLM2, python_blocks, took_steps

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def runs(folder):
    return [at.open_run(path.parent) for path in sorted(folder.glob("runs/*/config.yaml"))]


@pytest.mark.slow
def test_the_readmes_first_lines_train_a_pretrained_model(tmp_path, smollm2_tokenizer):
    [code, *_] = python_blocks("README.md")
    assert len([line for line in code.splitlines() if line]) <= 12
    (tmp_path / "first.py").write_text(code)
    subprocess.run(
        [sys.executable, "first.py"], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True
    )
    [run] = runs(tmp_path)
    assert run.config["model"]["path"] == SMOLLM2 and took_steps(run)
    assert run.metrics[-1]["eval/success"] > run.metrics[0]["eval/success"]
    assert AutoModelForCausalLM.from_pretrained(run.model_path).num_parameters() > 1e8


@pytest.mark.parametrize(
    ("name", "overrides", "metric"),
    [
        ("own_reward", [], "train/reward/brief"),
        ("calculator", ["warm_start.steps=40", "rollout.max_reply_tokens=40"], "train/tool_calls"),
        ("two_roles", [], "train/reward/guesser"),
        (
            "own_advantage",
            ["warm_start.steps=30", "rollout.max_reply_tokens=12"],
            "train/grad_norm",
        ),
        ("structured", ["rollout.max_reply_tokens=64"], "train/score"),
        ("own_loss", ["warm_start.steps=30", "rollout.max_reply_tokens=12"], "loss/penalty"),
    ],
)
def test_each_example_runs_with_the_tiny_model(tmp_path, monkeypatch, name, overrides, metric):
    sizes = [
        "model.tiny.width=32",
        "warm_start.lr=1e-2",
        "eval.episodes=4",
        "rollout.groups_per_step=4",
    ]
    monkeypatch.setattr(sys, "argv", [name, *SMALL_BASE, *sizes, *overrides])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    [run] = runs(tmp_path)
    assert any(row[metric] is not None for row in run.metrics[1:] if metric in row)
    assert not any(row["train/failed_episodes"] for row in run.metrics[1:])


@pytest.mark.slow
def test_the_how_tos_run_with_the_tiny_model(tmp_path, monkeypatch):
    def shrunk(call, mode, overrides, arguments):
        return call(mode, [*overrides, *SMALL_BASE, "eval.episodes=4"], arguments)

    monkeypatch.setattr(api, "_call", partial(shrunk, api._call))
    pages = ("python.md", "hooks.md", "how-to/from-other-trainers.md")
    code = "\n".join(block for page in pages for block in python_blocks(f"docs/{page}"))
    exec(code, {"__name__": "__main__"})
    assert len(runs(tmp_path)) == len(re.findall(r"at\.(?:train|evaluate)\(", code)) > 8
    assert not any(
        row.get("train/failed_episodes") for run in runs(tmp_path) for row in run.metrics
    )


def executed(notebook, folder, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(folder / "jupyter"))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.slow
def test_the_notebook_trains_twice_shows_its_progress_and_plots(tmp_path, monkeypatch):
    outputs = executed(
        nbformat.read(ROOT / "examples" / "notebook.ipynb", 4), tmp_path, monkeypatch
    )
    assert {run.config["cluster"]["backend"]: took_steps(run) for run in runs(tmp_path)} == {
        "inline": list(range(1, 9)),
        "ray": list(range(1, 9)),
    }
    shown = [output.get("data", {}) for output in outputs]
    assert sum('<progress value="8" max="8">' in one.get("text/html", "") for one in shown) == 2
    assert any("image/png" in one for one in shown)


CELLS = [
    """
import os, random, signal, threading, time, uuid
from pathlib import Path
import math_verify
import agent_trainer as at
from tests.helpers import ROWS, SMALL_BASE, took_steps

def meet(name, count):
    (folder := Path(name)).mkdir(exist_ok=True)
    (folder / uuid.uuid4().hex).touch()
    while len(os.listdir(folder)) < count:
        time.sleep(0.01)

def train(reward, *overrides):
    settings = ["rollout.groups_per_step=3", "run.eval_every=0", "run.steps=1", *overrides]
    return at.train(*SMALL_BASE, *settings, dataset=ROWS, rewards=reward)
""",
    """
def seeding_and_signalling(completions):
    random.seed(seed := uuid.uuid4().int)
    meet("barrier", 3)
    assert random.random() == random.Random(seed).random()
    signal.signal(signal.SIGUSR2, signal.getsignal(signal.SIGUSR2))
    return [math_verify.verify(math_verify.parse("$1/2$"), math_verify.parse("0.5"))] * 3

row = train(seeding_and_signalling).metrics[1]
assert (row["train/episodes"], row["train/score"]) == (9, 1), row
""",
    """
def hanging(completions):
    try:
        Path("first").mkdir()
    except FileExistsError:
        return [1, 2, 3]
    threading.Event().wait()

row = train(hanging, "rollout.env_timeout_seconds=5").metrics[1]
assert (row["train/episodes"], row["train/failed_episodes"]) == (6, 3), row
""",
    """
async def interrupting(completions, trainer_state):
    if trainer_state.global_step == 2 and not Path("sent").exists():
        Path("sent").touch()
        os.kill(os.getpid(), signal.SIGINT)  # As the kernel's interrupt does.
    return [1, 2, 3]

try:
    train(interrupting, "run.steps=4")
except KeyboardInterrupt:
    print("stopped")
assert took_steps(train(interrupting, "run.steps=4")) == [1, 2, 3, 4]
""",
]


@pytest.mark.slow
def test_in_a_notebook_waiting_code_overlaps_a_hung_call_ends_and_an_interrupt_resumes(
    tmp_path, monkeypatch
):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    printed = "".join(
        output.get("text", "") for output in executed(notebook, tmp_path, monkeypatch)
    )
    assert re.search(r"stopped.*Resuming from \S+/step_[23]", printed, re.S)
