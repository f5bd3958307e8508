"""Real Ray, started by the product's own guard, from the command line."""

import contextlib
import signal
import site
import subprocess
import sys

import psutil
import pytest
import torch

from agent_trainer.cluster import reservation
from agent_trainer.errors import UserError
from tests.helpers import MAIN, ROOT, SMALL, small_config, train, weights
from tests.processes import addresses, is_loopback, named, survivors, wait_for_file

pytestmark = pytest.mark.slow


def hear_ctrl_c():
    """A shell's background jobs, and so their children, ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def launch(tmp_path, warm_model):
    """Starts an endless run, and returns it with its descendants once it has done two steps."""
    started = []

    def start(*overrides):
        # A module of the user's that would break the worker if the working folder were imported.
        (tmp_path / "transformers.py").write_text("raise SystemExit('imported')")
        settings = [
            *SMALL,
            "cluster=ray",
            f"model.path={warm_model}",
            "run.dir=run",
            "run.steps=9999",
            *overrides,
        ]
        process = psutil.Popen(
            [*MAIN, *settings],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=hear_ctrl_c,
        )
        started.append(process)
        wait_for_file(tmp_path / "run" / "traj" / "3.jsonl", process)
        return process, process.children(recursive=True)

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def test_ray_keeps_to_loopback_matches_inline_and_ends_on_ctrl_c(tmp_path, warm_model, launch):
    process, children = launch("run.save_every=2", "run.keep_every=2")
    used = addresses([process, *children])
    assert used and all(map(is_loopback, used)), used
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert process.returncode == 130 and "Traceback" not in errors
    assert not survivors(children)
    train(tmp_path / "inline", f"model.path={warm_model}")
    assert weights(tmp_path / "run", 2) == weights(tmp_path / "inline", 2)


def test_a_dead_actor_is_reported_and_ray_is_stopped(launch):
    process, children = launch()
    [actor] = named(children, "ray::_Actor")
    actor.kill()
    errors = process.communicate()[1]
    assert process.returncode == 1 and "the model's process died" in errors
    assert not survivors(children)


def test_the_model_does_not_outlive_a_killed_trainer(launch):
    process, children = launch()
    agents = named(children, "ray::DashboardAgent") + named(children, "ray::RuntimeEnvAgent")
    process.kill()
    assert not survivors([child for child in children if child not in agents])
    for agent in agents:  # These two would take a minute to notice.
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()


def test_ray_keeps_to_loopback_though_it_was_imported_first():
    """Nothing is started here: the check comes in place of `ray.init`."""
    script = """
import ray
from agent_trainer.cluster.ray_session import open_ray
from agent_trainer.config.compose import load_config
ray.init = lambda **_: print(ray._private.ray_constants.ENABLE_RAY_CLUSTER)
with open_ray(load_config().cluster): pass
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"False\n"


def test_rays_processes_find_the_packages_of_pip_install_user():
    """Nothing is started here: the check comes in place of `ray.init`."""
    script = """
import ray, subprocess, sys
from agent_trainer.cluster.ray_session import open_ray
from agent_trainer.config.compose import load_config
child = [sys.executable, "-c", "import site; print(site.getuserbase())"]
ray.init = lambda **_: subprocess.run(child)
with open_ray(load_config().cluster): pass
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed.strip() == site.getuserbase()


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch must see no GPU")
def test_a_gpu_that_only_ray_counts_is_not_used(monkeypatch):
    monkeypatch.setattr(reservation, "_resources", lambda: {"CPU": 0, "GPU": 1})
    with pytest.raises(UserError, match="needs 2 CPU"):
        reservation.reserve(small_config("cluster=ray", "cluster.learners=2"))


def test_inline_needs_no_ray(tmp_path):
    script = "import sys; sys.modules['ray'] = None; import agent_trainer.cli as c; exit(c.main())"
    command = [sys.executable, "-c", script, *SMALL, "run.steps=1", f"run.dir={tmp_path}"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
    assert weights(tmp_path, 1)
