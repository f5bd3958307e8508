"""`mode=collect`: batches from the buffer go to the usual files, and nothing is trained."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agent_trainer import console, pause
from agent_trainer.algo.filters import filter_groups
from agent_trainer.commands import reports
from agent_trainer.commands.finding import Found
from agent_trainer.commands.inputs import collection_inputs
from agent_trainer.commands.plan import refuse_other_results, warn_about_model
from agent_trainer.config.schema import Config
from agent_trainer.data.arrivals import forget_arrivals
from agent_trainer.data.buffer import Buffer, open_buffer
from agent_trainer.data.shards import id_line
from agent_trainer.data.state import BufferState
from agent_trainer.data.supply import Rules
from agent_trainer.data.task import splits
from agent_trainer.errors import UserError, one_line
from agent_trainer.evaluation.cautions import Cautions
from agent_trainer.gateway.server import open_gateway
from agent_trainer.session import Session
from agent_trainer.store.dashboards import open_dashboards
from agent_trainer.store.run_folder import FORMAT_VERSION, RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.training.outside import OutsideRecord
from agent_trainer.training.step import batch_metrics
from agent_trainer.trajectory import Group, episodes_of

_FILE = "collection.json"


@dataclass(frozen=True)
class Progress:
    """A collection's saved state, in `collection.json`.

    A step counts once this is stored. The step's other files are written from it afterwards, so a
    restart writes nothing twice.
    """

    problems: dict[str, dict[str, int]]  # By task: which list of problems, and where it is cut.
    step: int = 0
    # By file name: the offset to write at, and the text that this step adds.
    additions: dict[str, tuple[int, str]] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    buffer: BufferState = field(default_factory=BufferState)

    @classmethod
    def read(cls, folder: RunFolder, problems: dict[str, dict[str, int]]) -> "Progress":
        path = folder.path / _FILE
        if not path.exists() and not any(folder.path.glob("traj/*.jsonl")):
            return cls(problems)
        try:
            progress = TypeAdapter(cls).validate_python(json.loads(path.read_bytes()))
        except (OSError, ValueError) as error:
            raise UserError(
                f"{path} is damaged ({one_line(error)[:200]}), so this collection cannot go on: "
                "choose a new run.dir"
            ) from error
        if progress.problems != problems:
            raise UserError(
                f"{folder.path} was collected from another list of problems: choose a new run.dir, "
                "with this one's finished_ids.txt as collect.skip_ids"
            )
        folder.rewind(progress.step)
        progress._place_files(folder, folder.amend_metrics)  # Its row may be there already.
        return progress

    def commit(self, folder: RunFolder) -> None:
        folder.staging.write(folder.path / _FILE, [json.dumps(self, default=vars), "\n"])
        self._place_files(folder, folder.append_metrics)

    def _place_files(self, folder: RunFolder, log: Callable[[dict[str, Any]], None]) -> None:
        if (draft := _draft(folder, self.step)).exists():
            for name, (offset, text) in self.additions.items():
                with (folder.path / name).open("ab") as file:
                    file.truncate(offset)
                    file.write(text.encode(errors="backslashreplace"))
            folder.write_bank(self.buffer.bank_lines())
            log(self.metrics)
            (folder.path / "traj").mkdir(exist_ok=True)
            draft.rename(folder.path / "traj" / f"{self.step}.jsonl")


async def run(session: Session, found: Found) -> None:
    config, folder = _for_one_pass(session), found.folder
    warn_about_model(config, session.tasks)
    with folder.locked():
        refuse_other_results(config, folder)
        progress = Progress.read(folder, splits(session.tasks))
        if progress.step:
            found.warn_of_changed_inputs(collection_inputs(session))
        if progress.step >= config.run.steps:
            console.say(f"This collection is complete, at step {progress.step}.")
        else:
            await _collect_from(session, replace(found, config=config), progress)
        reports.collection_summary(config, folder)


def _for_one_pass(session: Session) -> Config:
    """The config with `run.steps` capped, so that a list of problems is sampled only once."""
    config = session.config
    if config.tasks or config.outside or any(r.makes_problems for r in config.recipes.values()):
        return config
    batches = session.tasks[0].problems.count / config.rollout.groups_per_step
    run = config.run.model_copy(update={"steps": math.ceil(min(batches, config.run.steps))})
    return config.model_copy(update={"run": run})


async def _collect_from(session: Session, found: Found, progress: Progress) -> None:
    config, folder = found.config, found.folder
    async with (
        open_gateway(config, folder.path) as gateway,
        session.playing(folder.staging, gateway),
    ):
        found.record(collection_inputs(session))
        with open_dashboards(config.log, folder.path, config.model_dump(mode="json")) as dashboards:
            outside = OutsideRecord(config, folder, gateway, dashboards)
            opened = open_buffer(
                session.feeds(gateway), Rules.of(config), progress.buffer, progress.step
            )
            async with outside.to_the_end(), opened as buffer:
                await _collect(session, buffer, outside, progress)


async def _collect(
    session: Session, buffer: Buffer, outside: OutsideRecord, progress: Progress
) -> None:
    config, folder, cautions = outside.config, outside.folder, Cautions()
    for step in range(progress.step + 1, config.run.steps + 1):
        started = time.perf_counter()
        try:
            batch = await buffer.take()
        except pause.Paused:
            replace(progress, buffer=buffer.snapshot(final=True)).commit(folder)
            raise
        kept = filter_groups(batch.groups, config.filter)
        notes = TrainingNotes({group.id for group in kept})
        lines = trajectory_lines(step, batch.groups, notes, config.log.token_ids)
        folder.staging.write(_draft(folder, step), lines)
        metrics = {"step": step, **batch_metrics(config, batch, kept), **outside.step_metrics()}
        metrics |= session.source_metrics()
        metrics["time/step"] = time.perf_counter() - started
        last, pausing = step == config.run.steps, pause.requested.is_set()
        additions = {
            name: (_size(folder.path / name), text)
            for name, text in _records(folder.path.name, step, batch.groups).items()
        }
        state = buffer.snapshot(final=last or pausing)
        progress = Progress(progress.problems, step, additions, metrics, state)
        progress.commit(folder)
        forget_arrivals(folder.path, state)
        buffer.go_on(step)
        outside.record_evaluations()
        outside.dashboards.log(metrics, episodes_of(batch.groups) if last else [])
        cautions.give(metrics)
        console.say_step(metrics, config.run.steps, config.tasks, session.labels)
        if pausing and not last:
            raise pause.Paused


def _records(run: str, step: int, groups: list[Group]) -> dict[str, str]:
    """The text that a step's local problems add to each file, by file name.

    A problem with a failed episode does not count as finished, unless it has a winner.
    """
    texts: dict[str, str] = defaultdict(str)
    for group in (group for group in groups if "id" in group.notes):  # Followers have no id.
        notes = dict(group.notes)
        head = {"format_version": FORMAT_VERSION, "id": notes.pop("id"), "run": run}
        winner, candidates = notes.pop("winner", None), notes.pop("candidates", [])
        if error := next((episode.error for episode in group.episodes if episode.failed), None):
            notes |= {"outcome": notes["outcome"] if winner else "failed", "error": error}
        if winner or not error:
            texts["finished_ids.txt"] += id_line(str(head["id"])) + "\n"
        rows = {
            "log.jsonl": [{"step": step, "outcome": "played", **notes}],
            "candidates.jsonl": candidates,
            "winners.jsonl": [{**winner, "gain": notes["gain"]}] if winner else [],
        }
        for name, row in ((name, row) for name, own in rows.items() for row in own):
            texts[name] += json.dumps(head | row) + "\n"
    return texts


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _draft(folder: RunFolder, step: int) -> Path:
    return folder.path / f".step-{step}"
