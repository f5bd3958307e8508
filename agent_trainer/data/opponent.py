"""Fixed players of a game, which are never trained."""

from collections.abc import Callable
from dataclasses import dataclass

from agent_trainer.rollout.gym_rollout import Participant


@dataclass(frozen=True)
class Opponent:
    """A fixed player of a game, as `Task.open_opponent` returns it. Pass it to `Task.play`."""

    name: str
    """What it was opened as: `random`, a function's reference, or a model's name."""
    _join: Callable[[int], Participant]  # Makes the player for one episode, from a seed.
