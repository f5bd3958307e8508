"""Everything that the trainer prints. Text is printed as it is, never read as markup."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

_STEP_LINE = (
    ("success", "train/success", "4.0%"),
    ("score", "train/score", "+.2f"),
    ("invalid", "train/invalid_share", "3.0%"),
    ("proposals in band", "train/proposer/success", "3.0%"),
    ("solver", "train/solver/success", "3.0%"),
    ("entropy", "train/entropy", ".3f"),
    ("kl", "train/kl", ".4f"),
    ("critic", "train/critic_loss", ".3f"),
    ("grad", "train/grad_norm", ".3f"),
    ("seconds", "time/step", ".1f"),
)


def say(text: str = "") -> None:
    print(_harmless(text), flush=True)


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def say_step(metrics: Mapping[str, Any], steps: int, mix: Iterable[str]) -> None:
    label = f"step {metrics['step']:>{len(str(steps))}}/{steps}"
    parts = [
        f"{name} {metrics[key]:{form}}"
        for name, key, form in _STEP_LINE
        if metrics.get(key) is not None
    ]
    if parts:
        say("  ".join([label, *parts]))
    for part in ("", *(f"{task}/" for task in mix)):
        if f"eval/{part}success" in metrics:
            success, chance = (rate(metrics, f"eval/{part}{n}success") for n in ("", "random_"))
            say(f"{label}  held-out {part}success {success}, random agent {chance}")
        if f"eval/{part}lift_over_bare" in metrics:
            say(f"{label}  {lifts(metrics, f'eval/{part}')}")


def lifts(metrics: Mapping[str, Any], section: str) -> str:
    bare, placebo = (rate(metrics, f"{section}lift_over_{name}") for name in ("bare", "placebo"))
    return f"lift over the bare executor {bare}, over a placebo hint {placebo}"


def rate(metrics: Mapping[str, Any], name: str) -> str:
    if metrics.get(name) is None:
        return "unavailable"
    if metrics[name + "_low"] is None:
        return f"{metrics[name]:.1%}"
    return f"{metrics[name]:.1%} [{metrics[name + '_low']:.1%}, {metrics[name + '_high']:.1%}]"


@contextmanager
def progress(label: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal; nothing in a log file."""
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=Console(markup=False, highlight=False, soft_wrap=True),
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=600,
        disable=not sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda: bar.advance(task)


@contextmanager
def showing_warnings() -> Iterator[None]:
    logger, handler = logging.getLogger("agent_trainer"), _Warnings()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(_harmless(f"warning: {record.getMessage()}"), file=sys.stderr, flush=True)


def _harmless(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
