"""The hook that decides what a task's groups are."""

from collections.abc import Coroutine, Mapping
from typing import Any, ClassVar, Protocol

from agent_trainer.data.state import SupplyState
from agent_trainer.data.task import Task
from agent_trainer.rollout.branch import Branch
from agent_trainer.rollout.problem import Problem
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Episode, Group


class Player(Protocol):
    """An async function that plays one held-out episode, as `Source.evaluate` does."""

    def __call__(self, name: str, problem: Problem, seed: int, /) -> Coroutine[Any, Any, Episode]:
        """Returns the episode, with `name` as its id."""


class Source:
    """Makes the groups of one task. Subclass it, and name the class as `rollout.source`.

        class Counting(Source):
            wins = 0

            async def group(self, index):
                group = await super().group(index)
                self.wins += sum(bool(episode.success) for episode in group.completed)
                return group

            def metrics(self):
                return {"wins": self.wins}

    Every method has a default, and together they play the task in the usual way. `self.task` is
    the `Task`. `self.bank` holds any problems that the source makes, each a JSON object under its
    `id`. The bank is saved with each checkpoint and written to `bank.jsonl`.
    """

    step_line: ClassVar[Mapping[str, str]] = {}
    """Rates to print at each step, as a map from the printed label to the metric's name."""
    baseline_labels: ClassVar[Mapping[str, str]] = {}
    """What to call each of `baselines` in print, such as `a placebo hint`."""
    skips_repeats: ClassVar[bool] = False
    """Whether `mode=collect` skips a problem that an environment generates a second time."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.bank: dict[str, dict[str, Any]] = {}

    async def prepare(self) -> None:
        """Runs once, before any weights load. It may add frozen models and open variants."""

    async def group(self, index: int) -> Group:
        """Makes group number `index`. Calls run concurrently, and an index may be asked for again.

        The ids of the group and of its episodes must be unique in the run. A group with no
        episodes stands for a problem that was skipped.
        """
        task, name = self.task, f"{self.task.prefix}{index}"
        seeds = {
            f"{name}-{n}": derive_seed(task.seed, "rl", index, n)
            for n in range(task.limits.episodes_per_group)
        }
        return Group(name, task.name, tuple(await task.play(task.problems.training(index), seeds)))

    async def demonstration(self, name: str, problem: Problem, seed: int) -> Episode:
        """An episode for the warm start to imitate. `mode=check` also shows its prompts."""
        return await self.task.demonstrate(name, problem, seed)

    async def evaluate(self, name: str, problem: Problem, seed: int) -> Episode:
        """One episode of a held-out problem, with `name` as its id."""
        [episode] = await self.task.play(problem, {name: seed}, evaluation=True)
        return episode

    async def replay(
        self, problem: Problem, seeds: Mapping[str, int], branch: Branch
    ) -> list[Episode]:
        """Continuations of one of its episodes, for `mode=replay`.

        Override it if your episodes are played with an `edit` or with opponents, or if you judge
        them yourself.
        """
        return await self.task.play(problem, seeds, branch=branch)

    def baselines(self) -> Mapping[str, Player]:
        """Baseline players by name. Each is called like `evaluate`, in a run's first evaluation.

        Each gives the metrics `eval/<name>_success` and `eval/lift_over_<name>`.
        """
        return {}

    def metrics(self) -> Mapping[str, float | None]:
        """Metrics to log at each step, as `source/<name>`."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """The state that a checkpoint must hold for the source to resume, as JSON data."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the state from `state_dict`, when a run is resumed or forked.

        `mode=eval` and `mode=replay` restore nothing, and use a source as it is after `prepare`.
        """

    def _current_bank(self) -> dict[str, dict[str, Any]]:
        """The bank to save or to fill. A wrapper gives that of the source that it wraps."""
        return self.bank

    def _restore(self, state: SupplyState) -> None:
        self._current_bank().update({task["id"]: task for task in state.bank})
        if state.source:
            self.load_state_dict(state.source)
