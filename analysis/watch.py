"""`watch`: a live view of a gateway. It waits for one that is not there, or that restarts."""

import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from rich.live import Live
from rich.text import Text

from analysis.reader import InputError, Row
from analysis.text import align, cell, harmless

_ROUTE = "get_current_batch_rollout_pool_information"
_MAX_ROWS = 10
_BAR = 30
_COUNTED = {
    "finish_enough_tasks": "task",
    "finish_enough_non_dummy_tasks": "non_dummy_task",
}
_UNITS = {"task": "groups", "non_dummy_task": "groups with unequal rewards", "episode": "episodes"}


def watch(url: str, seconds: float, once: bool) -> None:
    """Shows the gateway's status every `seconds`, until the run finishes or Ctrl-C is pressed."""
    if not re.match(r"https?://[^/]", url):
        raise InputError("give the gateway's URL, as in http://127.0.0.1:8000")
    token = os.environ.get("AGENT_TRAINER_TOKEN", "").strip()
    headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
    with httpx.Client(headers=headers, timeout=10, trust_env=False) as client:
        route = f"{url.rstrip('/').removesuffix('/v1')}/{_ROUTE}"
        with suppress(KeyboardInterrupt), _screen() as show:
            for view, last in _views(client, route, once):
                show(view)
                if last:
                    return
                time.sleep(seconds)


def render(pool: Row) -> str:
    head = f"{pool['engine_status']}  step {pool['global_step']} of {pool['steps']}"
    parts = [harmless(f"{head}  ({pool['engine_status_detail']})")]
    if pool["tasks"]:
        parts += [_progress(pool), _clients(pool), _episodes(pool), _rewards(pool)]
    environments = [
        [one["name"], f"{one['share']:.0%}", str(one["queued"]), cell(one["silent_seconds"])]
        for one in pool["environments"]
    ]
    if environments or not pool["tasks"]:
        parts.append(_table(["environment", "share", "queued groups", "silent, s"], environments))
    return "\n\n".join(parts)


def _views(client: httpx.Client, url: str, once: bool) -> Iterator[tuple[str, bool]]:
    """Polls the gateway, and yields each view's text with whether it is the last."""
    while True:
        try:
            response = client.get(url)
        except httpx.InvalidURL as error:
            raise InputError("give the gateway's URL, as in http://127.0.0.1:8000") from error
        except httpx.TransportError as error:
            fault = f"the gateway does not answer ({type(error).__name__})"
            if once:
                raise InputError(f"{fault}: start the trainer, or check the URL") from error
            yield f"Waiting: {fault}", False
            continue
        if response.status_code in (401, 403):
            raise InputError("the gateway needs its token: set AGENT_TRAINER_TOKEN")
        try:
            view, finished = render(pool := response.json()), pool["finished"]
        except (ValueError, LookupError, TypeError) as error:
            answer = harmless(f"{response.status_code} {response.text[:200]}")
            raise InputError(f"that URL is not a gateway's: it answered {answer}") from error
        yield view, once or finished


@contextmanager
def _screen() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows a view. A terminal is redrawn, and a file gets only changes."""
    shown = ""

    def log(view: str) -> None:
        nonlocal shown
        if view != shown:
            print(shown := view, end="\n\n", flush=True)

    if not sys.stdout.isatty():
        yield log
        return
    with Live(auto_refresh=False) as live:
        yield lambda view: live.update(Text(view), refresh=True)


def _progress(pool: Row) -> str:
    method = pool["sample_collection_method"].removeprefix("rollout_until_")
    unit, rows = _COUNTED.get(method, "episode"), []
    for name, task in pool["tasks"].items():
        done, target = task[f"completed_{unit}s"], task[f"completed_{unit}_target"]
        filled = min(_BAR, _BAR * done // target) if target else 0
        rows.append([name, "#" * filled + "." * (_BAR - filled), f"{done} of {target}"])
    return _table(["task", harmless(method), _UNITS[unit]], rows, left=2)


def _clients(pool: Row) -> str:
    asks = "agree" in pool["sample_collection_method"]
    rows = [
        [one["client_uuid"][:12], one["task"], _yes(one["active"])]
        + ([_yes(one["agreed"])] if asks else [])
        + [cell(one["silent_seconds"], ".0f")]
        for one in pool["clients"]
    ]
    titles = ["client", "task", "active", *(["agreed"] if asks else []), "silent, s"]
    return _table(titles, rows, left=2)


def _episodes(pool: Row) -> str:
    episodes = pool["running_episode_details"] or {}
    rows = [
        [
            name[:12],
            one["task"],
            one["episode_type"],
            one["llm_call_count"],
            f"{one['idle_seconds']} of {one['discard_episode_timeout']}",
        ]
        for name, one in sorted(episodes.items(), key=lambda e: -float(e[1]["idle_seconds"]))
    ]
    return _table(["open episode", "task", "type", "replies", "idle, s"], rows, left=3)


def _rewards(pool: Row) -> str:
    rows = [
        [name[:40], str(len(own)), *(f"{f(own):+.2f}" for f in (statistics.fmean, min, max))]
        for name, own in pool["completed_tasks_rewards"].items()
    ]
    return _table(["problem", "episodes", "mean reward", "least", "most"], rows)


def _table(head: list[str], rows: Sequence[list[str]], left: int = 1) -> str:
    rest = f"\n... and {len(rows) - _MAX_ROWS} more" if len(rows) > _MAX_ROWS else ""
    return align([head, *rows[:_MAX_ROWS]], left) + (rest if rows else "\n(none)")


def _yes(value: Any) -> str:
    return "yes" if value else "no"
