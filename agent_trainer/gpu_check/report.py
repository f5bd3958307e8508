"""What the checks found, as Markdown that can be pasted into a bug report."""

import os
import platform
from dataclasses import dataclass, field
from importlib import metadata

import torch

from agent_trainer import __version__

_PACKAGES = ("torch", "transformers", "peft", "vllm", "flash-attn", "flash-linear-attention", "ray")


class SkippedError(Exception):
    """A check cannot run here. The message says why."""


@dataclass(frozen=True)
class Finding:
    what: str
    value: str
    passed: bool | None = None  # None for a measurement that cannot pass or fail.


@dataclass
class Section:
    """One check's findings, and why it ended early if it did."""

    title: str
    findings: list[Finding] = field(default_factory=list)
    skipped: str | None = None
    traceback: str | None = None
    seconds: float | None = None  # None until it has ended.

    @property
    def outcome(self) -> str:
        if self.traceback or any(finding.passed is False for finding in self.findings):
            return "FAILED"
        if self.skipped:
            return "skipped"
        return "unfinished" if self.seconds is None else "passed"


def verdict(sections: list[Section]) -> str:
    outcomes = [section.outcome for section in sections]
    kinds = ("passed", "FAILED", "skipped", "unfinished")
    return ", ".join(f"{outcomes.count(kind)} {kind}" for kind in kinds if kind in outcomes)


def markdown(preface: list[str], sections: list[Section]) -> str:
    lines = ["# GPU check", "", f"**{verdict(sections)}**", "", *(f"- {one}" for one in preface)]
    for section in sections:
        took = f" ({section.seconds:.0f} s)" if section.findings and section.seconds else ""
        lines += ["", f"## {section.title}: {section.outcome}{took}"]
        if section.findings:
            lines += ["", "| What | Found | Check |", "|---|---|---|"]
        marks = {True: "passed", False: "**FAILED**", None: ""}
        lines += [f"| {one.what} | {one.value} | {marks[one.passed]} |" for one in section.findings]
        if section.skipped:
            lines += ["", f"Skipped, because {section.skipped}."]
        if section.traceback:
            lines += ["", *(f"    {line}" for line in section.traceback.splitlines())]
    return "\n".join(lines) + "\n"


def describe_machine(device: torch.device) -> list[str]:
    versions = [f"agent-trainer {__version__}", f"Python {platform.python_version()}"]
    absent = []
    for name in _PACKAGES:
        try:
            versions.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            absent.append(name)
    where = f"No GPU was used, so this ran on {os.cpu_count()} CPU cores and proves no GPU code"
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        where = (
            f"{torch.cuda.device_count()} x {card.name}, {card.total_memory / 1e9:.0f} GB, "
            f"compute capability {card.major}.{card.minor}, CUDA {torch.version.cuda}"
        )
    return [
        f"{where}.",
        f"{', '.join(versions)}.",
        f"Not installed: {', '.join(absent) or 'none'}.",
    ]
