"""Runs the checks in turn, and writes the report again after each."""

import argparse
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from agent_trainer.errors import UserError
from agent_trainer.gpu_check import numerics, sampling, training
from agent_trainer.gpu_check.bench import REAL, TINY, Bench
from agent_trainer.gpu_check.report import (
    Finding,
    Section,
    SkippedError,
    describe_machine,
    markdown,
    verdict,
)
from agent_trainer.model.loading import choose_device

Check = Callable[[Bench], Iterator[Finding]]

# Each has a title, and the seconds that must be left for it to start.
CHECKS: list[tuple[str, Check, int]] = [
    ("Trees against stock rows", numerics.real_shape, 60),
    ("Each type of layer", numerics.layer_types, 60),
    ("LoRA steps", partial(training.steps, rank=8), 90),
    ("Full steps", partial(training.steps, rank=0), 90),
    ("Saving and resuming", training.resuming, 90),
    ("The native sampler", sampling.native, 60),
    ("Two learners", training.two_learners, 90),
    ("vLLM with an adapter", partial(sampling.vllm, rank=8), 150),
    ("vLLM with whole weights", partial(sampling.vllm, rank=0), 150),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("gpu-check.md"), help="the report")
    parser.add_argument(
        "--scratch", type=Path, help="a folder with room for the models; by default the report's"
    )
    parser.add_argument(
        "--minutes", type=float, default=10, help="a check that could end after this is skipped"
    )
    parser.add_argument("--only", default="", help="run the checks whose titles hold this text")


def run(options: argparse.Namespace) -> int:
    """Returns 1 if a check failed."""
    titles = [title for title, _, _ in CHECKS]
    if not any(options.only.lower() in title.lower() for title in titles):
        raise UserError(f"--only {options.only} matches no check. Choose from: {'; '.join(titles)}")
    deadline, device = time.monotonic() + 60 * options.minutes, choose_device("auto")
    size = REAL if device.type == "cuda" else TINY
    preface = [
        *describe_machine(device),
        f"The weights are random, in the shape of {size.name}, and products are in bfloat16.",
        "No check uses Ray, an environment or a download.",
    ]
    sections = [Section(title) for title, _, _ in CHECKS]

    def write() -> None:
        options.out.write_text(markdown(preface, sections), encoding="utf-8")

    parent = options.scratch or options.out.parent
    for folder in (options.out.parent, parent):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".gpu-check", dir=parent) as scratch:
        bench = Bench(device, size, Path(scratch).resolve())
        for section, (title, check, seconds) in zip(sections, CHECKS, strict=True):
            write()
            if options.only.lower() not in title.lower():
                section.skipped = "--only does not name it"
            elif time.monotonic() + seconds > deadline:
                section.skipped = "the time ran out: raise --minutes, or choose it with --only"
            else:
                _run_check(check, bench, section)
            print(f"{title}: {section.outcome}", flush=True)
    write()
    print(f"{verdict(sections)}. The report is {options.out}.")
    return int(any(section.outcome == "FAILED" for section in sections))


def _run_check(check: Check, bench: Bench, section: Section) -> None:
    started = time.monotonic()
    try:
        bench.free_memory()
        for finding in check(bench):
            section.findings.append(finding)
    except SkippedError as reason:
        section.skipped = str(reason)
    except Exception:  # It goes into the report, and the other checks still run.
        section.traceback = traceback.format_exc()
    section.seconds = time.monotonic() - started
