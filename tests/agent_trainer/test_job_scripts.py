"""`agent-trainer slurm`. `tests/slurm` submits what it writes to a real SLURM."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from agent_trainer.cli import main
from tests.helpers import ROOT
from tests.wheel import USERS_VARIABLES

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_it_writes_every_script_and_says_how_to_submit_one(capsys):
    assert main(["slurm"]) == 0
    written, ours = ({path.name for path in top.glob("slurm/*")} for top in (Path(), ROOT))
    assert written == ours
    assert os.access("slurm/ray_node.sh", os.X_OK)
    assert "--time=4:00:00 slurm/train.sbatch experiment=" in capsys.readouterr().out


def test_a_script_runs_from_any_folder_and_python_names_another_interpreter():
    assert main(["slurm", "Ann's $jobs"]) == 0

    def output(script, **variables):
        command = ["bash", f"Ann's $jobs/{script}", "--cfg", "job"]
        return subprocess.check_output(command, env=USERS_VARIABLES | variables, text=True)

    assert "mode: eval" in output("eval.sbatch")
    assert output("train.sbatch", PYTHON="echo") == f"{ROOT / 'main.py'} --cfg job\n"


def test_ctrl_c_reaches_the_trainer_and_the_script_waits_for_its_status():
    Path("mine.py").write_text(
        "import time\ntry:\n    print(flush=True)\n    time.sleep(20)\n"
        "except KeyboardInterrupt:\n    time.sleep(0.2)\n    exit(42)\n"
    )
    with subprocess.Popen(
        ["bash", ROOT / "slurm/train.sbatch", "mine.py"],
        env=os.environ | {"PYTHON": sys.executable},
        stdout=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as shell:
        shell.stdout.readline()
        os.killpg(shell.pid, signal.SIGINT)
    assert shell.returncode == 42


def test_an_edited_script_is_replaced_only_by_force(capsys):
    assert main(["slurm"]) == main(["slurm"]) == 0
    edited, removed = Path("slurm/train.sbatch"), Path("slurm/eval.sbatch")
    original = edited.read_text()
    edited.write_text("mine")
    removed.unlink()
    assert main(["slurm"]) == 1
    assert "a different train.sbatch" in capsys.readouterr().err
    assert edited.read_text() == "mine" and not removed.exists()
    assert main(["slurm", "--force"]) == 0 and edited.read_text() == original


def test_a_folder_that_cannot_be_made_is_one_line(capsys):
    Path("slurm").touch()
    assert main(["slurm"]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("arguments", [["--help"], ["slurm", "--help"]])
def test_the_help_names_it(capsys, arguments):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    assert "the SLURM job scripts" in capsys.readouterr().out
