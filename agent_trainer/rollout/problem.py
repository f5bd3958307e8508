"""A problem, and how it starts."""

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


@dataclass(frozen=True)
class Opening:
    """What the model is first shown of a problem."""

    problem_id: str
    system_prompt: str
    observation: str

    @property
    def text(self) -> str:
        """Both parts as one text."""
        return (
            f"{self.system_prompt}\n\n{self.observation}"
            if self.system_prompt
            else self.observation
        )
