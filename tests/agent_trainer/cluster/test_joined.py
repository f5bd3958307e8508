"""A Ray cluster of two nodes on loopback, which the trainer joins."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile

import psutil
import pytest

from agent_trainer.cli import main
from tests.helpers import MAIN, ROOT, SMALL, jsonl, train
from tests.processes import addresses, is_loopback, named, survivors, wait_for_file

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def cluster():
    """The trainer's command and environment, and the process that holds the nodes."""
    folder = tempfile.mkdtemp(prefix="ray", dir="/tmp")
    variables = os.environ | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "tests.two_nodes", folder]
    with psutil.Popen(command, env=variables, cwd=ROOT, **pipes) as nodes:
        address = nodes.stdout.readline().strip()
        assert address
        yield [*MAIN, *SMALL, "cluster=ray", f"cluster.address={address}"], variables, nodes
    shutil.rmtree(folder)


def test_two_nodes_train_and_one_learner_resumes(tmp_path, cluster, warm_model):
    command, variables, nodes = cluster
    settings = [f"model.path={warm_model}", "algo=ppo", "warm_start.steps=2", "run.eval_every=4"]
    spread = ["cluster.learners=2", f"cluster.rendezvous_port={free_port()}", "run.steps=6"]
    trainer = psutil.Popen([*command, *settings, *spread, f"run.dir={tmp_path}"], env=variables)
    wait_for_file(tmp_path / "traj" / "1.jsonl", trainer)
    trainer.suspend()
    learners = named(family := nodes.children(recursive=True), "ray::_Actor")
    raylets, used = {learner.ppid() for learner in learners}, addresses([trainer, *family])
    trainer.resume()
    assert trainer.wait() == 0
    assert len(learners) == len(raylets) == 2 and not survivors(learners)
    assert used and all(map(is_loopback, used)), used

    rows = jsonl(train(tmp_path, *settings, "run.steps=7") / "metrics.jsonl")
    assert [row["step"] for row in rows] == list(range(8))
    assert all(row["sampler/logprob_max_diff"] < 1e-3 < row["train/grad_norm"] for row in rows[1:])


@pytest.mark.parametrize(
    ("setting", "token", "message"),
    [
        ("cluster.learners=3", None, "needs 3 CPU(s), but Ray has 2"),
        ("model.device=cuda", None, "needs 1 GPU(s), but Ray has 0"),
        ("run.steps=1", "wrong", "its token in RAY_AUTH_TOKEN"),
    ],
)
def test_what_the_cluster_cannot_give_is_an_error(
    tmp_path, cluster, warm_model, setting, token, message
):
    command, variables, _ = cluster
    ended = subprocess.run(
        [*command, setting, f"model.path={warm_model}", f"run.dir={tmp_path}"],
        env=variables | ({"RAY_AUTH_TOKEN": token} if token else {}),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 1 and message in ended.stderr and "Traceback" not in ended.stderr


def test_a_busy_cluster_is_an_error(tmp_path, cluster, warm_model):
    command, variables, _ = cluster
    command = [*command, f"model.path={warm_model}", "run.steps=9999"]
    impatient = (
        "import agent_trainer.cluster.reservation as r, agent_trainer.cli as c; "
        "r._WAIT_SECONDS = 1; exit(c.main())"
    )
    first = psutil.Popen([*command, f"run.dir={tmp_path / 'first'}"], env=variables)
    try:
        wait_for_file(tmp_path / "first" / "config.yaml", first)
        first.suspend()
        second = [sys.executable, "-c", impatient, *command[2:], f"run.dir={tmp_path / 'second'}"]
        ended = subprocess.run(
            [*second, "cluster.learners=2"], env=variables, cwd=ROOT, capture_output=True, text=True
        )
    finally:
        first.kill()
    assert ended.returncode == 1 and "has 1 CPU(s) free" in ended.stderr


def test_a_dead_address_is_an_error(tmp_path, warm_model, capsys):
    settings = ["cluster=ray", f"cluster.address=127.0.0.1:{free_port()}", f"run.dir={tmp_path}"]
    assert main([*SMALL, f"model.path={warm_model}", *settings]) == 1
    assert "nothing answers at cluster.address" in capsys.readouterr().err
