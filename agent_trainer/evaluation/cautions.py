"""Warnings that affect how a run's metrics should be read. Each kind is given once."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from agent_trainer.learner.stats import Metrics
from agent_trainer.store.run_folder import RunFolder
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
    _had_success: dict[str, bool] = field(default_factory=dict)  # At first, by metric section.

    def give(self, metrics: Metrics) -> None:
        """Gives any new warning that a step's metrics call for."""
        for name, text in _CAUTIONS.items():
            for key in (f"train/{name}", f"eval/{name}"):
                if (value := metrics.get(key)) and name not in self._given:
                    self._given.add(name)
                    _log.warning("%s. From here on, see %s", text.format(value=value), key)
        if "success" not in self._given and (section := self._changed_its_reporting(metrics)):
            self._given.add("success")
            _log.warning(
                "%s/success is null at some steps, since no episode said whether it succeeded. "
                "Curves skip those steps, and a mix's overall rate leaves the task out of them. "
                'Report losses too, as with info["success"] = False from reset',
                section,
            )

    def _changed_its_reporting(self, metrics: Metrics) -> str | None:
        """A section that reports success now and did not at first, or the other way round."""
        for section in (key.removesuffix("/episodes") for key in metrics):
            played = metrics.get(f"{section}/episodes") or 0
            if played > (metrics.get(f"{section}/unjudged_episodes") or 0):
                has_success = metrics.get(f"{section}/success") is not None
                if self._had_success.setdefault(section, has_success) != has_success:
                    return section
        return None


@dataclass
class HeldOutWatch:
    """Notices when training meets a problem that evaluation counts as held out.

    It goes by the run's latest evaluation file, so a resumed run counts as an unbroken one does.
    """

    folder: RunFolder
    _read: tuple[int, int] | None = None  # The step and size of the file behind `_evaluated`.
    _evaluated: set[tuple[str, str]] = field(default_factory=set)
    _warned_tasks: set[str] = field(default_factory=set)

    def count_evaluated(self, groups: Sequence[Group]) -> int | None:
        """How many of the groups have an evaluated problem. None before any evaluation."""
        self._read_latest_evaluation()
        count = 0
        for group in groups:
            problems = {(group.task, episode.problem_id) for episode in group.completed}
            if met := problems & self._evaluated:
                count += 1
                self._warn(*min(met))
        return None if self._read is None else count

    def _read_latest_evaluation(self) -> None:
        """Outside clients add to a step's file later, so one that has grown is read again."""
        files = self.folder.turn_files("eval")
        if not files:
            return
        step = max(files)
        if (read := (step, files[step].stat().st_size)) != self._read:
            rows = map(json.loads, self.folder.read_turns("eval", step))
            self._read, self._evaluated = read, {(row["task"], row["problem_id"]) for row in rows}

    def _warn(self, task: str, problem: str) -> None:
        if task not in self._warned_tasks:
            self._warned_tasks.add(task)
            _log.warning(
                "%s trains on problem %s, which its evaluation also has, so its held-out "
                "figures may overstate generalisation. To keep the two apart, give an "
                'environment other problems when options["split"] is "eval", or take a '
                "dataset's test rows out of its training rows",
                task,
                problem,
            )
