"""A problem, and how it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Problem:
    """What starts an episode: the `seed` and the `options` of an environment's `reset`.

    `options["split"]` is `train` or `eval`. `options["problem"]` is a dataset's row, or an item
    that an environment lists. `id` names the problem, unless the environment names it itself.
    """

    id: str
    seed: int
    options: dict[str, Any]

    def _id_in(self, info: Mapping[str, Any]) -> str:
        """The environment's own name for the problem, from the `info` of `reset`, or else `id`."""
        return self.id if info.get("problem_id") is None else str(info["problem_id"])


@dataclass(frozen=True)
class Opening:
    """What the model is first shown of a problem."""

    problem_id: str
    """The problem's id, which is the environment's own name for it if it gives one."""
    system_prompt: str
    """The task's instructions."""
    observation: str
    """The first observation, or a dataset row's prompt."""

    @property
    def text(self) -> str:
        """The instructions and the first observation as one text."""
        return (
            f"{self.system_prompt}\n\n{self.observation}"
            if self.system_prompt
            else self.observation
        )
