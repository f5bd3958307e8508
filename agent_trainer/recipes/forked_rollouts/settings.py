"""The `forked_rollouts` section of the config."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from agent_trainer import Affects, RecipeSettings

if TYPE_CHECKING:  # Config is built from the recipes' sections, so importing it is circular.
    from agent_trainer import Config

_BATCHES = Affects(train=True, collect=True).added(before=None)

Count = Annotated[int, Field(ge=1, strict=True)]


class Settings(RecipeSettings):
    source = "agent_trainer.recipes.forked_rollouts.source:Forking"
    preset = "algo=forked"

    rule: Annotated[Literal["random", "surprise", "lost"], _BATCHES]
    last_turn: Annotated[Count, _BATCHES]
    points: Annotated[Count, _BATCHES]
    branches: Annotated[Count, _BATCHES]
    levels: Annotated[Count, _BATCHES]

    def covers(self, task: str, config: "Config") -> bool:
        """Whether the task is forked. One with a single turn has nowhere to fork, so it is not."""
        return task in config.local and config.mix[task].rollout.max_turns > 1

    def faults(self, config: "Config") -> Iterator[str]:
        if not any(self.covers(name, config) for name in config.mix):
            yield "forked rollouts need a local task of several turns: choose algo=grpo"
        if config.mode == "collect" and config.eval.agent != "model":
            yield "only a model's episodes can fork: set eval.agent=model, or choose algo=grpo"
        if config.trains and any(t.rollout.episodes_per_group < 2 for t in config.mix.values()):
            yield (
                "forked rollouts compare the first turns of a group with each other: "
                "set rollout.episodes_per_group to 2 or more"
            )
        if self.points > self.last_turn:
            yield (
                f"forked_rollouts.points={self.points} needs that many turns to fork at: "
                "lower it, or raise forked_rollouts.last_turn"
            )
