"""`mode=collect`: batches from the buffer go to the usual files, and nothing is trained."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agent_trainer import console, pause
from agent_trainer.algo.filters import filter_groups
from agent_trainer.errors import UserError, one_line
from agent_trainer.outside_record import OutsideRecord
from agent_trainer.schema import Config
from agent_trainer.sources.buffer import Buffer
from agent_trainer.sources.state import BufferState
from agent_trainer.step_record import batch_metrics
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.trajectory import episodes_of

_FILE = "collection.json"


@dataclass(frozen=True)
class Progress:
    """A step counts once this is stored. Its files then follow, so none is ever written twice."""

    step: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    buffer: BufferState = field(default_factory=BufferState)

    @classmethod
    def read(cls, folder: RunFolder) -> "Progress":
        path = folder.path / _FILE
        if not path.exists() and not any(folder.path.glob("traj/*.jsonl")):
            return cls()
        try:
            progress = TypeAdapter(cls).validate_python(json.loads(path.read_bytes()))
        except (OSError, ValueError) as error:
            raise UserError(
                f"{path} is damaged ({one_line(error)[:200]}), so this collection cannot go on: "
                "choose a new run.dir"
            ) from error
        folder.rewind(progress.step)
        progress._place_files(folder)
        return progress

    def commit(self, folder: RunFolder) -> None:
        folder.staging.write(folder.path / _FILE, [json.dumps(asdict(self)), "\n"])
        self._place_files(folder)

    def _place_files(self, folder: RunFolder) -> None:
        if (draft := _draft(folder, self.step)).exists():
            folder.amend_metrics(self.metrics)
            (folder.path / "traj").mkdir(exist_ok=True)
            draft.rename(folder.path / "traj" / f"{self.step}.jsonl")


async def collect(
    config: Config, buffer: Buffer, folder: RunFolder, outside: OutsideRecord, done: int
) -> None:
    for step in range(done + 1, config.run.steps + 1):
        started = time.perf_counter()
        batch = await buffer.take()
        kept = filter_groups(batch.groups, config.filter)
        notes = TrainingNotes({group.id for group in kept})
        lines = trajectory_lines(step, batch.groups, notes, config.log.token_ids)
        folder.staging.write(_draft(folder, step), lines)
        metrics = {"step": step, **batch_metrics(config, batch, kept), **outside.before_step(step)}
        metrics["time/step"] = time.perf_counter() - started
        last, pausing = step == config.run.steps, pause.requested.is_set()
        Progress(step, metrics, buffer.snapshot(last or pausing)).commit(folder)
        buffer.go_on(step)
        outside.wandb.log(metrics, episodes_of(batch.groups) if last else [])
        console.say_step(metrics, config.run.steps, config.tasks)
        if pausing and not last:
            raise pause.Paused


def _draft(folder: RunFolder, step: int) -> Path:
    return folder.path / f".step-{step}"
