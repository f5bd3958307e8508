"""The built wheel, used from a project that has a `config`, an `envs` and an `analysis` too."""

import os
import subprocess

import pytest

from tests.helpers import jsonl, small_settings
from tests.wheel import USERS_VARIABLES, environment_with_wheel, pip_install

pytestmark = pytest.mark.slow

TRAP = "raise SystemExit('the working folder was imported')"
FILES = {
    "envs/__init__.py": TRAP,
    "analysis.py": TRAP,
    "config/config.yaml": "mode: nonsense",
    "config/env/mine.yaml": "name: mine\nid: envs/mine.py:Mine\nword: hello",
    "envs/base.py": "import gymnasium\nclass Base(gymnasium.Env): own_process = True",
    "envs/rules.py": "REWARD = 0.25",
    "envs/words.py": "END = 'bye'",
    "envs/clash.py": "from envs.base import Base",
    "envs/mine.py": """
import words
from envs.rules import REWARD
from .base import Base

class Mine(Base):
    def __init__(self, word): self.word = word
    def reset(self, **_): return self.word + words.END, {}
    def score_reply(self, reply): return REWARD
    def step(self, action): return "", 0, True, False, {}
""",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip_install("--target", folder)
    return folder


@pytest.fixture
def installed(site, tmp_path):
    """Runs one of its commands in the user's project."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def call(name, *arguments, path=str(site)):
        command, variables = [site / "bin" / name, *arguments], os.environ | {"PYTHONPATH": path}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return call


def test_it_installs_three_packages_and_no_config_or_main(site):
    names = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert names == {"agent_trainer", "analysis", "envs", "bin"}


def test_a_users_environment_trains_and_its_run_is_analysed(installed, tmp_path):
    settings = small_settings("env=mine", "run.dir=my runs/é", "rollout.max_reply_tokens=2")
    settings += ["rollout.max_concurrent_episodes=2", "rollout.max_turns=1"]
    trained = installed("agent-trainer", "--config-dir", "config", *settings)
    assert trained.returncode == 0, trained.stderr
    row = jsonl(tmp_path / "my runs/é/traj/2.jsonl")[0]
    assert "hellobye" in row["input"] and row["reward_breakdown"]["reply"] == 0.25
    assert installed("agent-analysis", "report", "my runs/é").returncode == 0
    assert "hellobye" in (tmp_path / "my runs/é/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("env_id", "fix"),
    [("envs.mine:Mine", "env.id=envs/mine.py:Mine"), ("envs/clash.py:Base", "from .NAME import")],
)
def test_a_clash_with_our_envs_package_names_the_fix(installed, env_id, fix):
    [line] = installed("agent-trainer", "env=custom", f"env.id={env_id}").stderr.splitlines()
    assert fix in line


def test_its_job_scripts_run_the_installation_that_wrote_them(tmp_path):
    def output(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=USERS_VARIABLES, text=True)

    (tmp_path / "yaml.py").write_text(TRAP)
    output(environment_with_wheel(tmp_path / "my env") / "agent-trainer", "slurm", "my jobs")
    [package] = (tmp_path / "my env").glob("lib/*/site-packages/agent_trainer/__init__.py")
    package.write_text(package.read_text() + '__version__ = "this installation"\n')
    for script in ("train.sbatch", "eval.sbatch"):
        assert "this installation" in output("bash", f"my jobs/{script}", "--version")


def test_a_project_on_the_import_path_is_named(installed, site):
    [line] = installed("agent-trainer", path=f".{os.pathsep}{site}").stderr.splitlines()
    assert "hides agent-trainer's own envs" in line
