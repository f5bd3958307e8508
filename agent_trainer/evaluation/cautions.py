"""Warnings that affect how a run's metrics should be read. Each kind is given once."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agent_trainer.learner.stats import Metrics
from agent_trainer.trajectory import Group

_CAUTIONS = {
    "trimmed_episodes": (
        "{value} episode(s) lost their oldest turns from the prompt, which no longer fitted: raise "
        "rollout.max_context_tokens, or set rollout.history_turns"
    ),
    "cut_off_share": (
        "{value:.2%} of the replies were cut off at their token limit: raise "
        "rollout.max_reply_tokens, unless that is meant"
    ),
}

_log = logging.getLogger(__name__)


@dataclass
class Cautions:
    _given: set[str] = field(default_factory=set)

    def give(self, metrics: Metrics) -> None:
        """Gives any new warning that a step's metrics call for."""
        for name, text in _CAUTIONS.items():
            for key in (f"train/{name}", f"eval/{name}"):
                if (value := metrics.get(key)) and name not in self._given:
                    self._given.add(name)
                    _log.warning("%s. From here on, see %s", text.format(value=value), key)


@dataclass
class HeldOutWatch:
    """Notices when training meets a problem that evaluation counts as held out."""

    _evaluated: set[tuple[str, str]] = field(default_factory=set)
    _warned_tasks: set[str] = field(default_factory=set)

    def note_evaluation(self, groups: Sequence[Group]) -> None:
        self._evaluated.update(_problems(groups))

    def check_training(self, groups: Sequence[Group]) -> None:
        for task, problem in _problems(groups):
            if (task, problem) in self._evaluated and task not in self._warned_tasks:
                self._warned_tasks.add(task)
                _log.warning(
                    "%s trains on problem %s, which its evaluation also has, so its held-out "
                    "figures may overstate generalisation. To keep the two apart, give an "
                    'environment other problems when options["split"] is "eval", or take a '
                    "dataset's test rows out of its training rows",
                    task,
                    problem,
                )


def _problems(groups: Sequence[Group]) -> Iterator[tuple[str, str]]:
    return ((group.task, episode.problem_id) for group in groups for episode in group.completed)
