"""Dataset hooks that are objects: `RewardFactory` builds a reward, and `Taskset` a whole task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from agent_trainer.data.task import Task
from agent_trainer.rollout.outcome import Outcome
from agent_trainer.rollout.policy import Policy
from agent_trainer.rollout.rewards import Reward


class RewardFactory(ABC):
    """Builds a reward that needs part of the run, such as a judge's model. List it as a reward."""

    @abstractmethod
    def open(self, task: Task) -> Reward:
        """Returns the reward for one task. It runs before weights load, and may add frozen models.

        That reward may also take `episodes`, which are the group's `Episode`s. It may wait for a
        model, so `rollout.env_timeout_seconds` does not apply to it.
        """


class Taskset(ABC):
    """Rows together with the rollout that plays them. Name a subclass as `env.made_by`.

    It is built once, with `env.id` and then the other `env.*` keys by name.
    """

    @abstractmethod
    def rows(self) -> Iterable[Mapping[str, Any]]:
        """The problems. A tenth is held out, unless there are `eval_rows`."""

    def eval_rows(self) -> Iterable[Mapping[str, Any]] | None:
        """A test set, if it has one."""
        return None

    @abstractmethod
    async def play(self, problem: Any, policy: Policy) -> float | Outcome:
        """Plays one row, as a `Rollout` does."""
