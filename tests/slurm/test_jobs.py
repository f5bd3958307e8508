"""The batch scripts under a real SLURM. `make test-slurm` starts one and runs these."""

import os
import re
import socket
import subprocess
import sys
import time

import pytest

from tests.helpers import ROOT, SMALL, SMALL_BASE, jsonl, train, weights
from tests.wheel import USERS_VARIABLES, environment_with_wheel

pytestmark = pytest.mark.skipif("PRIVATE_SLURM" not in os.environ, reason="see make test-slurm")


def call(*command):
    return subprocess.check_output(
        command, cwd=ROOT, env=os.environ | {"PYTHON": sys.executable}, text=True
    )


def submit(log, script, *overrides, nodes=1):
    options = ["--parsable", f"--output={log}", f"--nodes={nodes}"]
    return call("sbatch", *options, f"slurm/{script}", *overrides).strip()


def field(job, name):
    return re.search(rf"\b{name}=(\S+)", call("scontrol", "show", "job", job))[1]


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def restart(job):
    """Once it has requeued. By itself, SLURM would wait two minutes."""
    until(lambda: (field(job, "JobState"), field(job, "Restarts")) == ("PENDING", "1"))
    time.sleep(2)  # SLURM refuses a start within the second in which it ended the last one.
    call("scontrol", "update", f"JobId={job}", "StartTime=now")


def ending(job):
    until(lambda: field(job, "JobState") in ("COMPLETED", "FAILED"))
    return field(job, "JobState"), int(field(job, "Restarts"))


@pytest.mark.parametrize(("script", "nodes"), [("train.sbatch", 1), ("multinode.sbatch", 2)])
def test_a_warned_job_requeues_and_neither_loses_nor_repeats_a_step(
    tmp_path, warm_model, script, nodes
):
    folder, log = tmp_path / "my run", tmp_path / "log"
    settings = [f"model.path={warm_model}", "run.steps=30", "run.save_every=0"]
    job = submit(
        log,
        script,
        *SMALL,
        *settings,
        "cluster=ray",
        "log.wandb=offline",
        f"run.dir={folder}",
        nodes=nodes,
    )
    until(lambda: (folder / "traj" / "2.jsonl").exists() or field(job, "JobState") == "FAILED")
    assert field(job, "JobState") == "RUNNING", log.read_text()
    call("scancel", "--batch", "--signal=USR1", job)
    restart(job)
    assert ending(job) == ("COMPLETED", 1)

    assert re.findall(r"^step +(\d+)/30", log.read_text(), re.M) == [str(n) for n in range(1, 31)]
    assert [row["step"] for row in jsonl(folder / "metrics.jsonl")] == list(range(31))
    starts = [path.name for path in (folder / "wandb").glob("offline-run-*")]
    assert len(starts) == 2 and len({name.rpartition("-")[2] for name in starts}) == 1
    assert len(list((folder / "checkpoints" / "step_30" / "optimizer").iterdir())) == nodes
    alone = train(tmp_path / "alone", *settings, "cluster=ray", f"cluster.learners={nodes}")
    assert weights(folder, 30) == weights(alone, 30)


@pytest.mark.parametrize("script", ["train.sbatch", "multinode.sbatch"])
def test_a_mistake_fails_the_job_and_does_not_requeue(tmp_path, script):
    assert ending(submit(tmp_path / "log", script, "run.stpes=1")) == ("FAILED", 0)
    assert "Did you mean run.steps" in (tmp_path / "log").read_text()


def test_the_evaluation_script_passes_its_overrides_on(tmp_path):
    job = submit(
        tmp_path / "log", "eval.sbatch", "eval.agent=optimal", f"run.dir={tmp_path / 'out'}"
    )
    assert ending(job) == ("COMPLETED", 0)
    assert jsonl(tmp_path / "out" / "metrics.jsonl")[0]["eval/success"] == 1


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return environment_with_wheel(tmp_path_factory.mktemp("pip") / "my env") / "agent-trainer"


@pytest.mark.parametrize(("script", "nodes"), [("train.sbatch", 1), ("multinode.sbatch", 2)])
def test_a_job_runs_from_a_pip_install_with_no_checkout(
    tmp_path, installed, warm_model, script, nodes
):
    (project := tmp_path / "project").mkdir()
    (project / "analysis.py").write_text("raise SystemExit('the working folder was imported')")

    def in_project(*command):
        return subprocess.check_output(command, cwd=project, env=USERS_VARIABLES, text=True)

    in_project(installed, "slurm", tmp_path / "my jobs")
    options = ["--parsable", "--output=log", f"--nodes={nodes}", tmp_path / "my jobs" / script]
    settings = [*SMALL, f"model.path={warm_model}", "cluster=ray", "run.dir=my run"]
    job = in_project("sbatch", *options, *settings).strip()
    assert ending(job) == ("COMPLETED", 0), (project / "log").read_text()
    shards = project / "my run" / "checkpoints" / "step_2" / "optimizer"
    assert len(list(shards.iterdir())) == nodes


SCRIPT = """
import sys, time
import agent_trainer as at
from tests.helpers import ROWS
from tests.users_hooks import lottery

async def reward(completions):
    time.sleep(0.2)
    return lottery(completions)

at.train(*sys.argv[1:], dataset=ROWS, rewards=[reward])
"""


@pytest.mark.parametrize("own_job_script", [False, True])
def test_a_python_script_saves_and_is_requeued_once(tmp_path, monkeypatch, own_job_script):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    folder, log, script = tmp_path / "run", tmp_path / "log", tmp_path / "mine.py"
    script.write_text(SCRIPT)
    (own := tmp_path / "job.sh").write_text('#!/bin/sh\n#SBATCH --requeue\nexec "$PYTHON" "$@"\n')
    arguments = [script, *SMALL_BASE, "run.steps=20", "run.save_every=0", f"run.dir={folder}"]
    options = ["--parsable", f"--output={log}", "--open-mode=append"]
    job = call(
        "sbatch", *options, own if own_job_script else "slurm/train.sbatch", *arguments
    ).strip()
    until(lambda: (folder / "traj" / "2.jsonl").exists() or field(job, "JobState") == "FAILED")
    call("scancel", "--batch", "--signal=USR1", job)
    restart(job)
    assert ending(job) == ("COMPLETED", 1)
    assert re.findall(r"^step +(\d+)/20  succ", log.read_text(), re.M) == [
        str(n) for n in range(1, 21)
    ]


def test_a_script_trains_on_all_nodes_though_rays_client_port_is_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    folder, log, script = tmp_path / "run", tmp_path / "log", tmp_path / "mine.py"
    script.write_text(SCRIPT)
    settings = [*SMALL_BASE, "cluster=ray", "run.steps=1", f"run.dir={folder}"]
    with socket.create_server(("127.0.0.2", 10001)):
        job = submit(log, "multinode.sbatch", script, *settings, nodes=2)
        assert ending(job) == ("COMPLETED", 0), log.read_text()
    assert len(list((folder / "checkpoints" / "step_1" / "optimizer").iterdir())) == 2


def test_a_warned_task_of_an_array_requeues_only_itself(tmp_path):
    (script := tmp_path / "mine.py").write_text(
        "import os, pathlib, time\n"
        f"pathlib.Path({str(tmp_path)!r}, os.environ['SLURM_ARRAY_TASK_ID']).touch()\n"
        "time.sleep(200)\n"
    )
    options = ["--parsable", "--array=0-1", f"--output={tmp_path / 'log'}"]
    array = call("sbatch", *options, "slurm/train.sbatch", script).strip()
    until(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    call("scancel", "--batch", "--signal=USR1", f"{array}_1")  # The last has the array's own id.
    until(lambda: field(f"{array}_1", "Restarts") == "1")
    other = field(f"{array}_0", "JobState"), field(f"{array}_0", "Restarts")
    call("scancel", array)
    assert other == ("RUNNING", "0")
