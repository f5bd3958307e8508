"""Where training picks up: the checkpoint that a run resumes or forks, if there is one."""

import itertools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_trainer.config.identity import differences, other_differences, training_settings
from agent_trainer.config.schema import Config
from agent_trainer.data.state import BufferState
from agent_trainer.data.task import Task, splits
from agent_trainer.errors import UserError
from agent_trainer.store.checkpoints import Checkpoint, find_checkpoint, list_checkpoints
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trained_rows import read_trained_rows

_KINDS = {"eval": "an evaluation", "collect": "a collection"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """Where training picks up: at this run's own checkpoint, at another run's, or at nothing."""

    checkpoint: Checkpoint | None
    own: bool

    @property
    def rl_checkpoint(self) -> Checkpoint | None:
        """The checkpoint, or None if there is none or it is from an unfinished warm start."""
        warming = self.checkpoint and self.checkpoint.state.warm_start_step is not None
        return None if warming else self.checkpoint

    @property
    def step(self) -> int:
        return self.checkpoint.state.step if self.checkpoint else 0

    @property
    def on_record(self) -> bool:
        """Whether the run folder already has this step's metrics."""
        return self.own and self.rl_checkpoint is not None

    def chat_folder(self, weights: str) -> str:
        """The folder of the tokenizer. With LoRA, the base in `weights` may have another."""
        return str(self.checkpoint.model) if self.checkpoint else weights

    def inherited_rows(self, config: Config) -> set[int]:
        """The hashes of the rows that the starting weights were trained on in another run."""
        parent = self.checkpoint or _named_checkpoint(config)
        return read_trained_rows(parent.folder.parents[1]) if parent else set()

    def buffer(self, tasks: set[str]) -> BufferState:
        if self.rl_checkpoint is None:
            return BufferState()
        state = BufferState.read(self.rl_checkpoint.folder)
        return state if self.own else state.for_fork(tasks)


def find_start(config: Config, folder: RunFolder, tasks: list[Task]) -> Start:
    if own := _checkpoint_to_resume(config, folder, tasks):
        return Start(own, own=True)
    forked = _checkpoint_to_fork(config)
    if config.run.eval_every and (parent := forked or _named_checkpoint(config)):
        warn_if_not_held_out(config, tasks, parent)
    return Start(forked, own=False)


def _named_checkpoint(config: Config) -> Checkpoint | None:
    """The checkpoint of another run that `model.path` names, if it names one."""
    path = config.model.path
    return find_checkpoint(Path(path).expanduser().resolve()) if path else None


def _checkpoint_to_resume(
    config: Config, folder: RunFolder, tasks: list[Task]
) -> Checkpoint | None:
    stored, checkpoints = folder.read_config(), list_checkpoints(folder.path)
    if stored and stored["mode"] != "train":
        raise UserError(f"{folder.path} holds {_KINDS[stored['mode']]}: choose another run.dir")
    if not stored or not (checkpoints or folder.read_metrics()):
        return None
    old = checkpoints[-1].state.settings if checkpoints else training_settings(stored)
    if changes := other_differences(old, training_settings(config)):
        raise UserError(
            f"{folder.path} holds a run with other settings ({changes}). "
            "Choose a new run.dir, with run.fork_from if you want to go on from this one"
        )
    if checkpoints and checkpoints[-1].state.problems != splits(tasks):
        raise UserError(
            f"{folder.path} was trained on another list of problems: restore the problem file, "
            "eval.episodes and run.eval_every, or choose a new run.dir"
        )
    if not checkpoints:
        _check_nothing_was_saved(folder, stored["run"])
    return checkpoints[-1] if checkpoints else None


def _check_nothing_was_saved(folder: RunFolder, run: dict[str, Any]) -> None:
    """Refuses to restart a run whose checkpoints are gone, which would replace its records."""
    steps = [row["step"] for row in folder.read_metrics()]
    finished = steps[-1] >= run["steps"] and folder.report.exists()
    if finished or 0 < run["save_every"] < steps[-1] - steps[0]:
        raise UserError(
            f"{folder.path} has records up to step {steps[-1]}, but its checkpoints are gone: "
            "put them back, or remove the folder to start again"
        )
    if steps[-1] > steps[0]:
        _log.warning("none of the steps up to %d was saved, so the run starts again", steps[-1])


def _checkpoint_to_fork(config: Config) -> Checkpoint | None:
    if config.run.fork_from is None:
        return None
    checkpoint = find_checkpoint(Path(config.run.fork_from).expanduser().resolve())
    if checkpoint is None or checkpoint.state.warm_start_step is not None:
        raise UserError(
            f"run.fork_from={config.run.fork_from} has no RL checkpoint: "
            "give a run folder or one of its checkpoints/step_<n>"
        )
    state = checkpoint.state
    if changes := differences(
        state.settings,
        training_settings(config),
        ("model.path", "model.tiny", "model.lora", "optim.name"),
    ):
        raise UserError(f"a fork keeps its model and optimizer, but {changes}: set that back")
    if config.run.steps <= state.step:
        raise UserError(f"a fork goes on from step {state.step}: raise run.steps above that")
    changes = differences(state.settings, training_settings(config), ("warm_start.",))
    if changes and config.warm_start.steps:
        _log.warning(
            "a fork takes no warm start, although %s. For one, give the checkpoint as model.path",
            changes,
        )
    return checkpoint


def warn_if_not_held_out(config: Config, tasks: list[Task], checkpoint: Checkpoint) -> None:
    trained = read_trained_rows(checkpoint.folder.parents[1])
    for task in tasks:
        if count := task.problems._evaluated_among(config.eval.episodes, trained):
            _log.warning(
                "%d of the rows of %s that are evaluated were this model's training rows",
                count,
                task.name,
            )
    for task, split in itertools.product(tasks, checkpoint.state.problems.values()):
        if task.problems._overlaps_training(config.eval.episodes, **split):
            _log.warning(
                "this model was trained on some of these problems: "
                "only the first %d of %s were held out",
                *(split["held_out"], task.name),
            )
