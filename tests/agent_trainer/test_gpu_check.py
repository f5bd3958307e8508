"""`make gpu-check` at its CPU size, and that its checks fail when what they check is broken."""

import shutil
import subprocess
import sys

import pytest
import torch

from agent_trainer.cli import main
from agent_trainer.gpu_check import command, numerics
from agent_trainer.gpu_check.bench import REAL, Bench
from agent_trainer.gpu_check.report import SkippedError
from agent_trainer.learner.optimizer import Optimizer
from agent_trainer.model import attention
from tests.helpers import ROOT

pytestmark = pytest.mark.slow

WITHOUT_THE_EXTRAS = """
import runpy, sys
sys.modules.update(dict.fromkeys(["ray", "fastapi", "wandb"]))
runpy.run_module("agent_trainer.gpu_check", run_name="__main__")
"""


def test_it_passes_offline_with_no_ray_and_says_what_it_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report = tmp_path / "report.md"
    arguments = [sys.executable, "-c", WITHOUT_THE_EXTRAS, "--out", report, "--minutes", "60"]
    status, text = subprocess.run(arguments, cwd=ROOT).returncode, report.read_text()
    assert status == 0 and "**7 passed, 2 skipped**" in text, text
    assert "Skipped, because vLLM is not installed" in text and "proves no GPU code" in text
    assert all(f"| {kind}. " in text for kind in numerics.LAYER_TYPES)
    assert list(tmp_path.iterdir()) == [report]


def wrong_gradient(monkeypatch):
    """The log-probs stay right, as with a kernel that drops a term of its backward pass."""
    over = attention.TreeAttention.over
    monkeypatch.setattr(
        attention.TreeAttention,
        "over",
        lambda self, q, k, v, rule: over(self, q, k, v.detach(), rule),
    )


@pytest.mark.parametrize(
    ("title", "spoil"),
    [
        ("Trees against", wrong_gradient),
        ("Saving", lambda patch: patch.setattr(Optimizer, "load", lambda *_: None)),
        ("LoRA steps", lambda patch: patch.setattr(Optimizer, "step", lambda *_: 1.0)),
        ("Full steps", lambda patch: patch.setattr(Optimizer, "step", lambda *_: 1 / 0)),
    ],
)
def test_a_fault_fails_its_check_and_the_report_is_still_written(
    tmp_path, monkeypatch, title, spoil
):
    spoil(monkeypatch)
    assert main(["gpu-check", "--out", str(tmp_path / "report.md"), "--only", title]) == 1
    assert (
        f"**1 FAILED, {len(command.CHECKS) - 1} skipped**" in (tmp_path / "report.md").read_text()
    )


def test_checks_that_would_overrun_are_skipped(tmp_path):
    assert main(["gpu-check", "--out", str(tmp_path / "report.md"), "--minutes", "0"]) == 0
    assert (tmp_path / "report.md").read_text().count("the time ran out") == len(command.CHECKS)


def test_layers_are_cut_to_fit_the_card_and_the_disk(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)

    def layers(card_gb, disk_gb, rank):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (card_gb * 1e9, 0))
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=disk_gb * 1e9))
        bench = Bench(torch.device("cuda"), REAL, tmp_path)
        return bench.fitting_layers(bench.config(f"model.lora.rank={rank}"))

    assert layers(141, 60, 0) == layers(24, 60, 8) == 36
    assert 1 < layers(24, 60, 0) < layers(48, 60, 0) < 36 and layers(141, 3, 8) == 12
    with pytest.raises(SkippedError):
        layers(2, 60, 0)


def test_a_name_that_matches_no_check_is_an_error(tmp_path, capsys):
    assert main(["gpu-check", "--out", str(tmp_path / "report.md"), "--only", "vlm"]) == 1
    assert "matches no check" in capsys.readouterr().err
