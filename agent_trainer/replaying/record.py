"""An episode of a stored run, with all that is needed to start it again."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent_trainer.data.task import Task
from agent_trainer.errors import UserError
from agent_trainer.plain import plain
from agent_trainer.rollout.problem import Problem
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Episode, Turn
from analysis.reader import InputError, join_prompts
from analysis.replays import checksum
from analysis.runs import Run


@dataclass(frozen=True)
class Record:
    rows: list[dict[str, Any]]  # With whole prompts.
    is_held_out: bool

    @classmethod
    def find(cls, folder: Path, episode: str) -> "Record":
        try:
            file, rows = Run.read(folder, may_be_empty=True).find_episode(episode)
        except InputError as error:
            raise UserError(str(error)) from error
        join_prompts(rows)
        return cls(rows, file.kind == "evaluation")

    @property
    def checksum(self) -> int:
        return checksum(self.rows)

    @property
    def has_token_ids(self) -> bool:
        return "output_ids" in self.rows[0]

    @property
    def versions(self) -> list[int]:
        """The weight versions that sampled its replies, oldest first."""
        return sorted({row["weight_version"] for row in self.rows} - {None})

    def start(self, task: Task) -> tuple[Problem, Episode]:
        """Its problem, and the episode as `Branch` takes it."""
        first, (derived, seed) = self.rows[0], self._derived(task)
        problem = derived
        if first.get("reset_seed") is not None:
            problem = Problem(str(first["problem_id"]), first["reset_seed"], first["reset_options"])
            # Prefer the task's own problem, since the record lacks options that JSON cannot hold.
            if derived and (derived.seed, plain(derived.options)) == (
                problem.seed,
                problem.options,
            ):
                problem = derived
        if problem is None:
            raise UserError(
                f"the record of episode {first['episode_id']} has no seed, and none can be derived "
                "from its id: only episodes that the trainer itself played can be replayed"
            )
        episode = self._episode()
        return problem, replace(episode, random_seed=episode.random_seed or seed)

    def _derived(self, task: Task) -> tuple[Problem | None, int | None]:
        """The problem and the episode's seed, as an evaluation and the usual source choose them."""
        name, group = (str(self.rows[0][key]) for key in ("episode_id", "group_id"))
        pattern = rf"{re.escape(task.prefix)}(?:eval)?(\d+)-(\d+)"
        if not (match := re.fullmatch(pattern, name)):
            return None, None
        index, number = int(match[1]), int(match[2])
        if not self.is_held_out:
            return task.problems.training(index), derive_seed(task.seed, "rl", index, number)
        problem = task.problems.evaluation(int(group.rpartition("-")[2]))
        return problem, derive_seed(task.seed, "eval", number)

    def _episode(self) -> Episode:
        first = self.rows[0]
        return Episode(
            str(first["episode_id"]),
            str(first["problem_id"]),
            tuple(map(_turn, self.rows)),
            first["end_reason"],
            first["success"],
            first["error"],
            outcome=first["outcome"],
            unjudged=bool(first.get("unjudged")),
            random_seed=first.get("random_seed"),
            opponents=first.get("opponents") or {},
        )


def _turn(row: dict[str, Any]) -> Turn:
    return Turn(
        row["input"],
        row["output"],
        tuple(row.get("input_ids") or ()),
        tuple(row.get("output_ids") or ()),
        finish_reason=row["finish_reason"],
        action=row["action"],
        reward_breakdown=row["reward_breakdown"],
        info=row["info"],
        failure_cause=row.get("failure_cause"),
    )
