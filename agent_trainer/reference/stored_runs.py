"""A table of the runs in a folder."""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from agent_trainer import console
from agent_trainer.config.schema import flatten
from agent_trainer.errors import UserError
from agent_trainer.store.run_folder import RunFolder
from analysis.text import align

_TITLES = ("Run", "Last written", "Mode", "Model", "Task", "Step", "Latest evaluation")


def describe_runs(folder: Path) -> str:
    if not folder.is_dir():
        raise UserError(f"there is no folder {folder}: name the one that holds your runs")
    rows, faults = [], []
    for run in _possible_runs(folder):
        try:
            rows.append(_row(run))
        except (UserError, OSError) as error:  # One damaged run must not hide the others.
            faults.append(f"{run.path} cannot be read: {error}")
        except KeyError as error:
            faults.append(f"{run.path} cannot be read: its records lack {error}")
    rows.sort(key=lambda row: row[1])
    table = [align([_TITLES, *rows], left=len(_TITLES))] if rows else []
    return "\n".join([*table, *faults]) or f"{folder} holds no runs."


def _possible_runs(folder: Path) -> Iterator[RunFolder]:
    """Sweeps keep their runs in subfolders, so the search goes down until it meets a config."""
    for path, subfolders, files in os.walk(folder, followlinks=True):
        subfolders.sort()
        if "config.yaml" in files:
            subfolders.clear()
            yield RunFolder(Path(path))


def _row(run: RunFolder) -> tuple[str, ...]:
    if (config := run.read_config()) is None:
        raise UserError("its config.yaml is damaged, or is not that of a run")
    settings, metrics = flatten(config), run.read_metrics()
    written = max(file.stat().st_mtime for file in run.path.iterdir())
    step = f"{metrics[-1]['step'] if metrics else 0}/{settings['run.steps']}"
    return (
        str(run.path),
        f"{datetime.fromtimestamp(written):%Y-%m-%d %H:%M}",
        config["mode"],
        _agent(settings),
        "+".join(config.get("tasks") or [settings["env.name"]]),
        "" if config["mode"] == "eval" else step,
        _latest_evaluation(metrics),
    )


def _agent(settings: dict[str, Any]) -> str:
    if settings["mode"] != "train" and settings["eval.agent"] != "model":
        return f"none: the {settings['eval.agent']} agent"
    return settings["model.path"] or "tiny"


def _latest_evaluation(metrics: list[dict[str, Any]]) -> str:
    for row in reversed(metrics):
        if row.get("eval/success") is not None:
            return f"success {console.rate(row, 'eval/success')} at step {row['step']}"
        if row.get("eval/score") is not None:
            return f"score {console.rate(row, 'eval/score', '+.2f')} at step {row['step']}"
    return "none"
