"""Everything that the trainer prints. Text is printed as it is, never read as markup."""

import html
import itertools
import logging
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

_WIDEST_TERM = 36
_OF_EPISODES = (
    ("success", "train/success", "4.0%"),
    ("score", "train/score", "+.2f"),
    ("invalid", "train/invalid_share", "3.0%"),
    ("tool calls", "train/tool_calls", ".1f"),
)
_OF_THE_UPDATE = (
    ("entropy", "train/entropy", ".3f"),
    ("kl", "train/kl", ".4f"),
    ("critic", "train/critic_loss", ".3f"),
    ("grad", "train/grad_norm", ".3f"),
    ("seconds", "time/step", ".1f"),
)


@dataclass(frozen=True)
class Labels:
    """What a run's sources add to the printed lines."""

    rates: Mapping[str, str] = field(default_factory=dict)  # A metric's name for each label.
    baselines: Mapping[str, str] = field(default_factory=dict)  # A label for each one's name.

    def of_baselines(self, metrics: Mapping[str, Any], section: str) -> dict[str, str]:
        """The label of each baseline that has a lift in this section of a row."""
        start = f"{section}lift_over_"
        names = (
            key.removeprefix(start)
            for key in metrics
            if key.startswith(start) and f"{key}_low" in metrics
        )
        return {name: self.baselines.get(name, name) for name in names}


def say(text: str = "") -> None:
    print(_harmless(text), flush=True)


def say_definitions(definitions: Iterable[tuple[str, str]]) -> None:
    """Terms in one column, and their meanings in another that wraps at the terminal's width."""
    rows = list(definitions)
    column = min(max(len(term) for term, _ in rows), _WIDEST_TERM) + 2
    width = shutil.get_terminal_size((100, 0)).columns
    fill = partial(textwrap.fill, width=width, subsequent_indent=" " * column)
    say("\n".join(fill(text, initial_indent=f"{term}  ".ljust(column)) for term, text in rows))


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def say_step(metrics: Mapping[str, Any], steps: int, mix: Iterable[str], labels: Labels) -> None:
    label = f"step {metrics['step']:>{len(str(steps))}}/{steps}"
    rates = [(name, key, "3.0%") for name, key in labels.rates.items()]
    parts = [
        f"{name} {metrics[key]:{form}}"
        for name, key, form in (*_OF_EPISODES, *rates, *_OF_THE_UPDATE)
        if metrics.get(key) is not None
    ]
    if parts:
        left_out = _left_out(metrics, "train/success") + _unjudged(metrics, "train/")
        say("  ".join([label, *parts]) + left_out)
    for part in ("", *(f"{task}/" for task in mix)):
        section = f"eval/{part}"
        if metrics.get(f"{section}success") is not None:
            line = f"{label}  held-out {part}success {rate(metrics, f'{section}success')}"
            line += _unjudged(metrics, section)
            if metrics[f"{section}random_success"] is not None:
                line += f", random agent {rate(metrics, f'{section}random_success')}"
            say(line)
        elif f"{section}success" in metrics:
            score = rate(metrics, f"{section}score", "+.2f")
            say(f"{label}  held-out {part}score {score}{_left_out(metrics, f'{section}success')}")
        if gains := lifts(metrics, section, labels):
            say(f"{label}  {gains}")
        for line in results_by_seat(metrics, section):
            say(f"{label}  {line}")


def results_by_seat(metrics: Mapping[str, Any], section: str) -> Iterator[str]:
    """A line for each opponent and seat of a game. Other tasks have none."""
    for key in metrics:
        if match := re.fullmatch(rf"({re.escape(section)}vs_([^/]+)/([^/]+))/win", key):
            start, opponent, seat = match.groups()
            shares = (f"{n} {metrics[f'{start}/{n}']:.1%}" for n in ("win", "draw", "loss"))
            yield f"as {seat} against {opponent}: {', '.join(shares)}"


def lifts(metrics: Mapping[str, Any], section: str, labels: Labels) -> str:
    """Empty if the section has no baseline to compare with."""
    baselines = labels.of_baselines(metrics, section).items()
    parts = [
        f"over {label} {rate(metrics, f'{section}lift_over_{name}')}" for name, label in baselines
    ]
    return f"lift {', '.join(parts)}" if parts else ""


def rate(metrics: Mapping[str, Any], name: str, form: str = ".1%") -> str:
    """A value with its interval if it has one, and a success rate with what it leaves out."""
    left_out = _left_out(metrics, name) if name.endswith("success") else ""
    if metrics.get(name) is None:
        return f"unavailable{left_out}"
    if metrics.get(f"{name}_low") is None:
        return f"{metrics[name]:{form}}{left_out}"
    low, high = metrics[f"{name}_low"], metrics[f"{name}_high"]
    return f"{metrics[name]:{form}} [{low:{form}}, {high:{form}}]{left_out}"


def _left_out(metrics: Mapping[str, Any], success: str) -> str:
    """The failed episodes beside a success rate, and the range that they leave open."""
    if not (failed := metrics.get(f"{success.removesuffix('success')}failed_episodes")):
        return ""
    least, most = metrics.get(f"{success}_min"), metrics.get(f"{success}_max")
    with_them = "" if least is None else f"; {least:.1%} to {most:.1%} with them"
    return f" (without {failed} failed episode(s){with_them})"


def _unjudged(metrics: Mapping[str, Any], section: str) -> str:
    count = metrics.get(f"{section}unjudged_episodes")
    has_rate = metrics.get(f"{section}success") is not None
    return f" (success is without {count} unjudged episode(s))" if count and has_rate else ""


@contextmanager
def progress(label: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal or in a notebook; nothing in a log file."""
    if total > done and "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython():
        yield _notebook_bar(label, total, done)
        return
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


def _notebook_bar(label: str, total: int, done: int) -> Callable[[], None]:
    def shown_at(count: int) -> dict[str, str]:
        text = f"{label} {count}/{total}"
        bar = f'<progress value="{count}" max="{total}"></progress> {html.escape(text)}'
        return {"text/plain": text, "text/html": bar}

    handle = sys.modules["IPython.display"].display(shown_at(done), raw=True, display_id=True)
    counts = itertools.count(done + 1)
    return lambda: handle.update(shown_at(next(counts)), raw=True)


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Blocks may nest, or overlap in several threads. Each warning is printed once."""
    loggers, handler = [logging.getLogger(name) for name in ("agent_trainer", "envs")], _Warnings()
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if vars(record).setdefault("printed_by", self) is self:
            print(_harmless(f"warning: {record.getMessage()}"), file=sys.stderr, flush=True)


def _harmless(text: str) -> str:
    """Spell out control characters, which a terminal would obey, and what it cannot encode."""
    unprintable = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return re.sub(unprintable, lambda match: repr(match[0])[1:-1], text)
