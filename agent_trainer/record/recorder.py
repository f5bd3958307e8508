"""What follows each step: evaluation, files, logs and, last of all, the checkpoint."""

import logging
import statistics
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property

from agent_trainer import console, pause
from agent_trainer.algo.collapse import HISTORY_STEPS, collapse_signs
from agent_trainer.cluster.samplers import Samplers
from agent_trainer.errors import UserError
from agent_trainer.learner.stats import Metrics
from agent_trainer.model.precision import LOGPROB_TOLERANCE
from agent_trainer.record.evaluation import AllFailedError, Evaluator
from agent_trainer.record.outside import OutsideRecord
from agent_trainer.record.saver import Saver
from agent_trainer.record.step import StepRecord
from agent_trainer.schema import Config
from agent_trainer.sources.buffer import Buffer
from agent_trainer.sources.state import BufferState
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.store.wandb_log import WandbLog
from agent_trainer.trajectory import Episode, Group, episodes_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recorder:
    config: Config
    folder: RunFolder
    samplers: Samplers
    evaluator: Evaluator
    outside: OutsideRecord
    saver: Saver
    wandb: WandbLog
    advance_progress: Callable[[], None]

    async def record_start(self, step: int, buffer: BufferState, worth_saving: bool) -> None:
        """The step before the first update: 0, or the step that a fork starts from."""
        run = self.config.run
        metrics: Metrics = {"step": step}
        self._log(metrics, await self._evaluate(step, metrics) if self._eval_every else [])
        due = worth_saving and run.save_every > 0
        await self._save(step, lambda _: buffer, metrics.get("eval/success"), due)

    async def record_step(self, record: StepRecord, buffer: Buffer) -> None:
        run, step, started = self.config.run, record.step, time.perf_counter()
        advantages = {sample.key: statistics.fmean(sample.advantages) for sample in record.samples}
        notes = TrainingNotes({group.id for group in record.kept}, advantages, record.update.kl)
        self._write_turns("traj", step, record.batch.groups, notes)
        metrics = record.metrics(self.config) | {"sampler/restarts": self.samplers.restarts}
        metrics |= self.outside.step_metrics()
        metrics["time/step"] = sum(record.seconds.values()) + time.perf_counter() - started
        for note in record.warnings(metrics, LOGPROB_TOLERANCE[self.config.model.dtype]):
            _log.warning("step %d: %s", step, note)
        shown = episodes_of(record.batch.groups) if self._shows_training(step) else []
        try:
            shown = await self._evaluate(step, metrics) if self.evaluates(step) else shown
        except AllFailedError as error:
            self._log(metrics, [])
            await self.saver.save(step, buffer.snapshot(final=True))
            raise UserError(f"step {step} is saved without its evaluation: {error}") from error
        self._log(metrics, shown)
        self._watch_for_collapse(step, metrics)
        self.outside.record_evaluations()
        success = metrics.get("eval/success")
        best = run.save_every > 0 and self.saver.is_best(success)
        await self._save(step, buffer.snapshot, success, best or self._due(step, run.save_every))
        self.advance_progress()

    @asynccontextmanager
    async def saving_on_pause(self, done: int, buffer: Buffer) -> AsyncIterator[None]:
        try:
            yield
        except pause.Paused:
            await self.saver.save_again(done, buffer.snapshot(final=True))
            raise

    def evaluates(self, step: int) -> bool:
        return self._due(step, self._eval_every)

    @property
    def _eval_every(self) -> int:
        """Outside tasks are evaluated by their clients."""
        return self.config.run.eval_every if self.config.local else 0

    def _shows_training(self, step: int) -> bool:
        """Whether wandb gets training episodes, for want of evaluated ones."""
        return not self._eval_every and self._due(step, 10)

    @cached_property
    def _history(self) -> deque[Metrics]:
        """From the file, so that a resumed run sees what an unbroken one would."""
        return deque(self.folder.read_metrics()[:-1], HISTORY_STEPS)

    def _watch_for_collapse(self, step: int, metrics: Metrics) -> None:
        self._history.append(metrics)
        signs = " and ".join(collapse_signs(list(self._history)))
        if signs and self.config.run.stop_on_collapse:  # Before a save can push a good one out.
            raise UserError(
                f"stopping at step {step}, which is not saved, because {signs}. Fork a checkpoint "
                "under other settings with run.fork_from, or go on with run.stop_on_collapse=false"
            )
        if signs:
            _log.warning("step %d: training may be collapsing: %s", step, signs)

    async def _save(
        self, step: int, buffer: Callable[[bool], BufferState], success: float | None, due: bool
    ) -> None:
        last, pausing = step >= self.config.run.steps, pause.requested.is_set()
        if due or last or pausing:
            await self.saver.save(step, buffer(last or pausing), success)
        if pausing and not last:
            raise pause.Paused

    def _due(self, step: int, every: int) -> bool:
        return every > 0 and (step % every == 0 or step == self.config.run.steps)

    async def _evaluate(self, step: int, metrics: Metrics) -> list[Episode]:
        """Adds its results to `metrics`."""
        started = time.perf_counter()
        with self.samplers.pool.evaluating(self.config.eval.capacity_share):
            evaluation = await self.evaluator.run(step)
        if self.config.lockstep:  # Empty the cache, so that a resumed run rounds the same way.
            await self.samplers.publish(step)
        self._write_turns("eval", step, evaluation.groups, TrainingNotes())
        metrics |= evaluation.metrics | {"time/eval": time.perf_counter() - started}
        return episodes_of(evaluation.groups)

    def _write_turns(self, kind: str, step: int, groups: list[Group], notes: TrainingNotes) -> None:
        self.folder.write_turns(
            kind, step, trajectory_lines(step, groups, notes, self.config.log.token_ids)
        )

    def _log(self, metrics: Metrics, episodes: list[Episode]) -> None:
        self.folder.append_metrics(metrics)
        self.wandb.log(metrics, episodes)
        console.say_step(metrics, self.config.run.steps, self.config.tasks)
