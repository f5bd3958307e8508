"""The record of each step: its trajectory files, its row of metrics, and its printed line."""

import logging
import statistics
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from agent_trainer import console
from agent_trainer.algo.collapse import (
    HISTORY_STEPS,
    collapse_signs,
    is_informative,
    template_collapse,
)
from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError
from agent_trainer.evaluation.cautions import Cautions, HeldOutWatch
from agent_trainer.evaluation.evaluator import Evaluation
from agent_trainer.learner.stats import Metrics
from agent_trainer.model.precision import GAP_TOLERANCE
from agent_trainer.store.dashboards import Dashboards
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.training.outside import OutsideRecord
from agent_trainer.training.step import StepRecord
from agent_trainer.trajectory import Episode, Group, episodes_of

# Steps between the training episodes that dashboards show, in a run with no evaluation.
_SHOW_TRAINING_EVERY = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Logbook:
    config: Config
    folder: RunFolder
    outside: OutsideRecord
    dashboards: Dashboards
    labels: console.Labels
    source_metrics: Callable[[], Metrics]
    advance_progress: Callable[[], None]
    cautions: Cautions = field(default_factory=Cautions)

    def record_start(self, step: int, evaluation: Evaluation | None) -> None:
        self._record_with(step, {"step": step}, evaluation, [])

    def record_turns(self, record: StepRecord, sampler_metrics: Metrics) -> Metrics:
        """Writes the step's trajectory file, gives its warnings, and returns its metrics."""
        step, started = record.step, time.perf_counter()
        advantages = {sample.key: statistics.fmean(sample.advantages) for sample in record.samples}
        notes = TrainingNotes({group.id for group in record.kept}, advantages, record.update.kl)
        self._write_turns("traj", step, record.batch.groups, notes)
        metrics = record.metrics(self.config) | sampler_metrics
        metrics["groups/also_evaluated"] = self._held_out.count_evaluated(record.batch.groups)
        metrics |= self.outside.step_metrics() | self.source_metrics()
        metrics["time/step"] = sum(record.seconds.values()) + time.perf_counter() - started
        for note in record.warnings(metrics, GAP_TOLERANCE[self.config.model.dtype]):
            _log.warning("step %d: %s", step, note)
        return metrics

    def record_step(
        self, record: StepRecord, metrics: Metrics, evaluation: Evaluation | None
    ) -> None:
        """Ends the step's record. It stops a run that is collapsing, if that was asked for."""
        step, config = record.step, self.config
        shows_training = not config.eval_every and config.run.is_due(step, _SHOW_TRAINING_EVERY)
        shown = episodes_of(record.batch.groups) if shows_training else []
        self._record_with(step, metrics, evaluation, shown)
        self._watch_for_collapse(step, metrics)
        self.outside.record_evaluations()
        self.advance_progress()

    def record_metrics(self, metrics: Metrics, episodes: list[Episode]) -> None:
        self.folder.append_metrics(metrics)
        self.dashboards.log(metrics, episodes)
        self.cautions.give(metrics)
        console.say_step(metrics, self.config.run.steps, self.config.tasks, self.labels)

    def _record_with(
        self, step: int, metrics: Metrics, evaluation: Evaluation | None, shown: list[Episode]
    ) -> None:
        if evaluation:
            self._write_turns("eval", step, evaluation.groups, TrainingNotes())
            metrics, shown = metrics | evaluation.metrics, episodes_of(evaluation.groups)
        self.record_metrics(metrics, shown)

    @cached_property
    def _held_out(self) -> HeldOutWatch:
        return HeldOutWatch(self.folder)

    @cached_property
    def _history(self) -> deque[Metrics]:
        """Recent metrics. They come from the file, so a resumed run has the same history."""
        return deque(self.folder.read_metrics()[:-1], HISTORY_STEPS)

    def _watch_for_collapse(self, step: int, metrics: Metrics) -> None:
        self._history.append(metrics)
        found = collapse_signs(list(self._history), _expects_reward_variance(self.config))
        if is_informative(metrics):
            found += template_collapse(list(filter(is_informative, self.folder.read_metrics())))
        signs = " and ".join(found)
        # Stop before saving, as a save could prune the last good checkpoint.
        if signs and self.config.run.stop_on_collapse:
            raise UserError(
                f"stopping at step {step}, which is not saved, because {signs}. Fork a checkpoint "
                "under other settings with run.fork_from, or go on with run.stop_on_collapse=false"
            )
        if signs:
            _log.warning("step %d: training may be collapsing: %s", step, signs)

    def _write_turns(self, kind: str, step: int, groups: list[Group], notes: TrainingNotes) -> None:
        self.folder.write_turns(
            kind, step, trajectory_lines(step, groups, notes, self.config.log.token_ids)
        )


def _expects_reward_variance(config: Config) -> bool:
    """Whether the run learns from rewards, and has groups in which they could differ."""
    algo = config.algo
    ignores_rewards = algo.surrogate == "opsd" or (algo.teacher and not algo.teacher.reward_weight)
    has_groups = any(task.rollout.episodes_per_group > 1 for task in config.mix.values())
    return has_groups and not ignores_rewards
