"""Training, evaluating and replaying from Python."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

from agent_trainer import console, pause
from agent_trainer.config.command import Command
from agent_trainer.config.idle_keys import warn_of_idle_overrides
from agent_trainer.config.overrides import quoted
from agent_trainer.config.python_call import command_of
from agent_trainer.config.schema import Config
from agent_trainer.environment_variables import set_library_defaults
from agent_trainer.errors import UserError
from agent_trainer.replaying.result import Replay
from agent_trainer.run import Run
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.user_code.fingerprint import ignoring_own_changes

Hook = Callable[..., Any] | str  # A function or a class, or its name as `file.py:name`.
Location = str | PathLike[str]


class Arguments(TypedDict, total=False):
    """The keyword arguments of `train` and `evaluate`. The docstring of `train` explains each."""

    dataset: Iterable[Any] | Location | None
    eval_dataset: Iterable[Any] | Location | None
    rewards: Sequence[Hook] | Hook | None
    tools: Sequence[Hook] | Hook | None
    environment_factory: Hook | None
    rollout: Hook | None
    env: Hook | None
    source: Hook | None
    advantage: Hook | None
    loss: Hook | None
    model: Location | Run | None
    config_dir: Location | None
    resume: bool


def train(*overrides: str, **arguments: Unpack[Arguments]) -> Run:
    """Trains a model, and returns the `Run`. Repeating the call resumes from the last checkpoint.

        run = at.train("run.steps=20", dataset=rows, rewards=[exact], tools=[calculator])

    Args:
        overrides: The command line's `key=value` arguments. The experiment is `base` unless one
            of them names another.
        dataset: A list of dicts, a `datasets.Dataset`, a `DataFrame`, a file or a hub name. Each
            row has a `prompt`, as text or as messages. A share of the rows is held out.
        eval_dataset: A test set to evaluate on, in place of that share.
        rewards: `Reward` functions, whose values are summed.
        tools: `Tool` functions that the model may call.
        environment_factory: Makes an object for each episode, whose public methods are tools.
        rollout: A `Rollout` function that plays one row, in place of the built-in tool loop.
        env: A gymnasium environment's class, in place of a dataset.
        source: A subclass of `Source`.
        advantage: An `Advantage` function, or the name of a built-in one.
        loss: A `Loss` function, or the name of a built-in one.
        model: A hub name, a model folder or a `Run`, as for `model.path`.
        config_dir: A folder of your own presets.
        resume: Whether to resume a stored run although the rows or the functions have
            changed. Otherwise a change starts a new run.

    Raises `UserError` for a mistake that the caller can fix. On SIGUSR1 it saves, requeues its
    SLURM job if it is in one, and exits with status 75.
    """
    return Run(_call("train", overrides, arguments))


def evaluate(*overrides: str, **arguments: Unpack[Arguments]) -> Run:
    """Evaluates a model on held-out problems, without training it, and returns the `Run`.

        result = at.evaluate(model=run, eval_dataset=test_rows, rewards=[exact])
        print(result.metrics[0]["eval/success"])

    It takes the arguments of `train`. Of a `dataset`, only the held-out rows are used.
    """
    return Run(_call("eval", overrides, arguments))


def replay(
    run: Run | Location, episode: str, *overrides: str, **arguments: Unpack[Arguments]
) -> Replay:
    """Samples continuations from each turn of a recorded episode, and returns their success rates.

        found = at.replay(run, "eval80-17", "replay.correct_map=true")
        print(found.lost_at, found.change.difference)

    `overrides` are the `replay` keys, and those that say where the model runs. All other settings
    are the run's own. Rows and functions that the run got from Python must be passed again.
    `model` replaces the weights that sampled the recorded episode.
    """
    return Replay._read(_call("replay", *_replaying(run, episode, overrides, arguments)))


def open_run(path: Location) -> Run:
    """Opens a run folder, written by this release or an earlier one, and returns its `Run`."""
    folder = Path(path).expanduser().resolve()
    if RunFolder(folder).read_config() is None:
        raise UserError(f"{folder} is not a run folder: give one that holds a run's config.yaml")
    return Run(folder)


async def train_async(*overrides: str, **arguments: Unpack[Arguments]) -> Run:
    """`train` on the caller's event loop, where async hooks can share the caller's clients.

    If it is cancelled during sampling, it saves the finished steps. If it is cancelled during an
    update, it saves nothing new. It does not listen for signals.
    """
    return Run(await _call_async("train", overrides, arguments))


async def evaluate_async(*overrides: str, **arguments: Unpack[Arguments]) -> Run:
    """`evaluate` on the caller's event loop."""
    return Run(await _call_async("eval", overrides, arguments))


async def replay_async(
    run: Run | Location, episode: str, *overrides: str, **arguments: Unpack[Arguments]
) -> Replay:
    """`replay` on the caller's event loop."""
    path = await _call_async("replay", *_replaying(run, episode, overrides, arguments))
    return Replay._read(path)


async def open_run_async(path: Location) -> Run:
    """`open_run` without holding up the event loop, for a slow file system."""
    return await asyncio.to_thread(open_run, path)


def _replaying(
    run: Run | Location, episode: str, overrides: Sequence[str], arguments: Arguments
) -> tuple[list[str], Arguments]:
    keys = {"run": run.path if isinstance(run, Run) else run, "episode": episode}
    if model := arguments.pop("model", None):
        keys["model"] = model.model_path if isinstance(model, Run) else model
    named = [f"replay.{key}={quoted(os.fspath(value))}" for key, value in keys.items()]
    return [*named, *overrides], arguments


def _call(mode: str, overrides: Sequence[str], arguments: Arguments) -> Path:
    try:
        with pause.listening(), _prepared(mode, overrides, arguments) as (config, command):
            from agent_trainer.commands import run  # Imports torch, so mistakes above show at once.

            return run(config, command)
    except pause.Paused:
        _requeue()
        raise SystemExit(pause.EXIT_CODE) from None
    except pause.Terminated:
        raise SystemExit(pause.TERMINATED_EXIT_CODE) from None


async def _call_async(mode: str, overrides: Sequence[str], arguments: Arguments) -> Path:
    with _prepared(mode, overrides, arguments) as (config, command):
        from agent_trainer.commands import run_async

        return await pause.run_until_cancelled(run_async(config, command))


@contextmanager
def _prepared(
    mode: str, overrides: Sequence[str], arguments: Arguments
) -> Iterator[tuple[Config, Command]]:
    set_library_defaults()
    given: dict[str, Any] = dict(arguments)
    if isinstance(model := given.get("model"), Run):
        given["model"] = model.model_path
    command = command_of(mode, overrides, given)
    config = command.config()
    with console.showing_warnings(), ignoring_own_changes(command.hooks):
        warn_of_idle_overrides(config, overrides)
        yield config, command


def _requeue() -> None:
    """Reports the pause and requeues any SLURM job, unless `slurm/train.sbatch` will do that."""
    job = os.environ.get("SLURM_JOB_ID")
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):  # One task's own id names the whole array.
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    print("Saved and paused on SIGUSR1. The same call goes on.", file=sys.stderr, flush=True)
    if job and not os.environ.get("AGENT_TRAINER_JOB_REQUEUES"):
        try:
            subprocess.run(["scontrol", "requeue", job], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise UserError(
                f"the run is saved, but job {job} was not requeued ({error}): submit it again"
            ) from error
