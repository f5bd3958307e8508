"""What the gateway adds to a run's files: its counts, and the evaluations that clients ran."""

import json
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from agent_trainer import console
from agent_trainer.config.schema import Config
from agent_trainer.evaluation.evaluator import measure
from agent_trainer.evaluation.metrics import by_task
from agent_trainer.gateway.server import farewell
from agent_trainer.gateway.state import Gateway
from agent_trainer.learner.stats import Metrics
from agent_trainer.store.dashboards import Dashboards
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.trajectory import Group, episodes_of

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutsideRecord:
    config: Config
    folder: RunFolder
    gateway: Gateway | None
    dashboards: Dashboards

    def step_metrics(self) -> Metrics:
        """The gateway's counts since the previous step."""
        return self.gateway.take_metrics() if self.gateway else {}

    @asynccontextmanager
    async def to_the_end(self) -> AsyncIterator[None]:
        """Wraps all the steps, and records the clients' last evaluations however the steps end."""
        try:
            yield
            if self.gateway:
                await farewell(self.gateway)
        finally:
            self.record_evaluations()

    def record_evaluations(self) -> None:
        """Records clients' evaluations. Call it after writing the step's row, which they amend."""
        if self.gateway:
            for step, groups in self.gateway.swarm.evaluations.take().items():
                self._record(step, groups)

    def _record(self, step: int, groups: list[Group]) -> None:
        """Adds clients' results to a step's files. Pooled metrics stay those of any local tasks."""
        config, tasks = self.config, dict.fromkeys(group.task for group in groups)
        lines = trajectory_lines(step, groups, TrainingNotes(), config.log.token_ids)
        others = [
            n for n in self.folder.read_turns("eval", step) if json.loads(n)["task"] not in tasks
        ]
        self.folder.write_turns("eval", step, [*others, *lines])
        metrics = by_task("eval", tasks if config.tasks else (), partial(_measure, groups))
        if config.local:
            metrics = {name: value for name, value in metrics.items() if name.count("/") > 1}
        metrics["step"] = step
        self.folder.amend_metrics(metrics)
        self.dashboards.log(metrics, episodes_of(groups))
        console.say_step(metrics, config.run.steps, config.tasks, console.Labels())
        _warn_of_other_weights(step, groups)


def _measure(groups: list[Group], covers: Callable[[str], bool]) -> Metrics:
    """Each task's clients choose their own repeats, so pass@k ends at the fewest among them."""
    tasks = {group.task for group in groups if covers(group.task)}
    repeats = min(max(len(g.episodes) for g in groups if g.task == task) for task in tasks)
    return measure(groups, {}, repeats, covers)


def _warn_of_other_weights(step: int, groups: list[Group]) -> None:
    turns = (turn for episode in episodes_of(groups) for turn in episode.turns)
    if others := {version for turn in turns for version in turn.versions or ()} - {step}:
        _log.warning(
            "the clients' evaluation of step %d has replies by the weights of step %s, since "
            "training went on beside it",
            step,
            " and ".join(map(str, sorted(others))),
        )
