"""Real installations into clean environments, which `make test-install` runs.

They download packages and train the default job, so pytest does not collect this file by itself.
The git URL installs the last commit, and the wheel is built from the working tree.
"""

import re
import shutil
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

import agent_trainer as at
from tests.helpers import ROOT, SMALL, jsonl, python_blocks
from tests.wheel import USERS_VARIABLES

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# The exact version lets pip take a CPU build, where it has one.
TORCH = re.search(r"^torch==\S+", (ROOT / "requirements.txt").read_text(), re.M)[0]
IMPORTS = {
    "wandb": "wandb",
    "data": "datasets, pyarrow",
    "maths": "datasets, math_verify",
    "code": "pytest",
    "reasoning-gym": "reasoning_gym",
    "tensorboard": "torch.utils.tensorboard",
    "structured": "llguidance.hf",
    "textarena": "textarena, envs.libraries.textarena",
    "gem": "gem, envs.libraries.gem",
    "textworld": "textworld, envs.libraries.textworld",
    "minigrid": "minigrid, envs.libraries.minigrid",
    "openenv": "websockets, envs.libraries.openenv",
    "mcp": "mcp, agent_trainer.recipes.mcp_server",
    "verifiers": "verifiers, agent_trainer.recipes.verifiers_taskset",
    "vllm": "vllm",
    "dev": "atroposlib, mkdocs, pytest, trl",
}


class Environment:
    """A new virtual environment, whose commands run in an empty folder."""

    def __init__(self, folder):
        venv.create(folder / "venv", symlinks=True, with_pip=True)
        self.bin, self.work = folder / "venv" / "bin", folder / "work"
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder / "venv")}))
        self.work.mkdir()

    def run(self, name, *arguments):
        command = [self.bin / name, *arguments]
        return subprocess.check_output(command, cwd=self.work, env=USERS_VARIABLES, text=True)

    def install(self, *requirements, torch=TORCH):
        self.run("pip", "install", "--no-compile", "--quiet", torch, *requirements)


def oldest_dependencies():
    for requirement in map(Requirement, PROJECT["dependencies"]):
        [lowest] = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        yield f"{requirement.name}=={lowest}"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    [path] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")))
    return path


@pytest.fixture(scope="module")
def newest(tmp_path_factory, wheel):
    """The wheel with no extra, and the newest dependencies that it allows."""
    environment = Environment(tmp_path_factory.mktemp("newest"))
    environment.install(wheel)
    return environment


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    """The git URL with no extra, and the oldest dependencies that it allows."""
    environment = Environment(tmp_path_factory.mktemp("oldest"))
    environment.install(f"git+{ROOT.as_uri()}", *oldest_dependencies())
    return environment


@pytest.fixture(params=["newest", "oldest"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_it_is_this_version(installed):
    assert installed.run("agent-trainer", "--version").strip() == at.__version__


def test_the_default_job_learns(installed):
    installed.run("agent-trainer")
    [folder] = installed.work.glob("runs/pomdp_tiny-*")
    first, *_, last = jsonl(folder / "metrics.jsonl")
    assert last["eval/success"] > first["eval/success"] + 0.1
    assert (folder / "report.html").exists()
    assert "deadlock" in installed.run("agent-analysis", "failures", folder)


def test_the_readmes_python_lines_run(installed):
    [code, *_] = python_blocks("README.md")
    (installed.work / "first.py").write_text(code)
    success, model = installed.run("python", "first.py").splitlines()[-1].split(" ", 1)
    assert float(success) > 0 and (installed.work / model / "model.safetensors").exists()


@pytest.mark.parametrize("extra", PROJECT["optional-dependencies"])
def test_an_extra_installs_and_imports(extra, wheel, tmp_path, request):
    environment = Environment(tmp_path)
    if extra == "vllm":  # It needs torch's CUDA build, and only === refuses the CPU's.
        environment.install(f"{wheel}[{extra}]", torch=TORCH.replace("==", "==="))
    else:  # It sees the plain installation behind its own, so that torch is not installed again.
        (environment.site / "plain.pth").write_text(str(request.getfixturevalue("newest").site))
        environment.install(f"{wheel}[{extra}]")
    environment.run("python", "-c", f"import {IMPORTS[extra]}")
    environment.run("python", "-m", "agent_trainer", *SMALL)
    [folder] = environment.work.glob("runs/*")
    assert jsonl(folder / "metrics.jsonl")[-1]["step"] == 2
    shutil.rmtree(tmp_path)  # Some take gigabytes.
