"""Each tutorial runs as it is written: its files are saved, and its commands go through a shell."""

import os
import re
import shlex
import subprocess
import sys

import pytest

import agent_trainer as at
from agent_trainer import cli
from tests.helpers import ROOT, took_steps

pytestmark = pytest.mark.slow

# Runs a job at once, with SLURM's own options left out. tests/slurm has jobs under a real SLURM.
SBATCH = 'while [[ $1 == --* ]]; do shift; done\nexec bash "$@"'
PYTHON = shlex.quote(sys.executable)
PROGRAMS = {
    "python": f'exec {PYTHON} "$@"',
    "agent-trainer": f'exec {PYTHON} -P -m agent_trainer "$@"',
    "agent-analysis": f'exec {PYTHON} -P -m analysis "$@"',
    "sbatch": SBATCH,
}


def blocks(page):
    """The line before each fenced block, its language and its text."""
    text = (ROOT / "docs" / "tutorials" / page).read_text(encoding="utf-8")
    return re.findall(
        r"^([^\n]*)\n+```(\w+)\n(.*?)^```$", text.replace("```\n\n```", "```\n \n```"), re.M | re.S
    )


def save_files(page, folder):
    for lead, _, text in blocks(page):
        if named := re.search(r"Save this as `(.+?)`:$", lead):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(text)


def shape(text):
    """Figures and the widths of columns differ between machines."""
    return re.sub(r" +", " ", re.sub(r"[+-]?\d[\d.]*", "0", text))


def follow(page, folder):
    """Runs the commands, and returns what they printed. Each shown output must start as theirs."""
    save_files(page, folder)
    (programs := folder / "bin").mkdir()
    for name, script in PROGRAMS.items():
        (programs / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (programs / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}
    printed = []
    for lead, language, text in blocks(page):
        if language == "sh" and "need a GPU" not in lead:
            done = subprocess.run(
                ["bash", "-ec", text], cwd=folder, env=variables, capture_output=True, text=True
            )
            print(text, done.stdout, done.stderr)
            assert done.returncode == 0
            printed.append(done.stdout + done.stderr)
        elif language == "text":
            assert shape(text.splitlines()[0]) in shape(printed[-1])
    return "".join(printed)


def success(run):
    rates = [row["eval/success"] for row in run.metrics if "eval/success" in row]
    return rates[0], rates[-1]


def test_a_dataset_and_its_rewards_teach_a_pretrained_model(tmp_path, smollm2_tokenizer):
    printed = follow("dataset.md", tmp_path)
    before, after = success(at.open_run(tmp_path / "runs" / "trips"))
    assert before < 0.2 and after > 0.6 and re.search(r"It says: \w", printed)


def test_an_environment_is_learnt_and_its_losses_are_explained(tmp_path):
    printed = follow("environment.md", tmp_path)
    before, after = success(at.open_run(tmp_path / "runs" / "vault"))
    assert before < 0.2 and after > 0.6
    assert "set off the alarm" in printed and "which its evaluation also has" not in printed
    assert len(list((tmp_path / "runs" / "vault" / "replays").iterdir())) == 2


def test_a_job_resumes_its_rehearsal(tmp_path):
    save_files("environment.md", tmp_path)
    follow("cluster.md", tmp_path)
    assert took_steps(at.open_run(tmp_path / "runs" / "job")) == [1, 2, 3, 4, 5, 6]


@pytest.mark.usefixtures("in_tmp_path")
def test_the_commands_for_a_gpu_compose(tmp_path, capsys):
    for page in ("environment.md", "cluster.md"):
        save_files(page, tmp_path)
    [commands] = [text for lead, _, text in blocks("cluster.md") if "need a GPU" in lead]
    settings = re.findall(r"--config-dir .*", commands)
    assert len(settings) == 2
    for arguments in settings:
        assert cli.main([*arguments.split(), "--cfg", "job"]) == 0
        config = capsys.readouterr().out
        assert "Qwen2.5-3B" in config and "tiny: null" in config and "name: adamw" in config
