"""The `challenger` section of the config."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from agent_trainer import Affects, RecipeSettings

if TYPE_CHECKING:  # Config is built from the recipes' sections, so importing it is circular.
    from agent_trainer import Config

_BATCHES = Affects(train=True, collect=True)

Count = Annotated[int, Field(ge=1, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class Settings(RecipeSettings):
    source = "agent_trainer.recipes.challenger.source:Challenger"
    makes_problems = True

    kind: Annotated[str, Field(min_length=1), _BATCHES]
    task: Annotated[Annotated[str, Field(min_length=1)] | None, _BATCHES]
    proposals_per_group: Annotated[Count, _BATCHES]
    max_turns: Annotated[Count, _BATCHES]
    target_pass_rate: Annotated[Share, _BATCHES]
    tolerance: Annotated[float, Field(gt=0, strict=True), _BATCHES]
    pass_band: Annotated[tuple[Share, Share], _BATCHES]

    @model_validator(mode="after")
    def _band_is_a_range(self) -> Self:
        if self.pass_band[0] >= self.pass_band[1]:
            raise ValueError("challenger.pass_band must be [low, high], as in [0,1]")
        return self

    def covers(self, task: str, config: "Config") -> bool:
        return task == (self.task or next(iter(config.mix)))

    def faults(self, config: "Config") -> Iterator[str]:
        is_local = any(self.covers(name, config) for name in config.local)
        if not is_local or (config.tasks and not self.task):
            names = ", ".join(sorted(config.local))
            yield f"challenger.task must name a local task: choose from {names}"
        if config.mode != "eval" and config.eval.agent != "model":
            yield "only a model can propose tasks: set eval.agent=model, or challenger=null"
        if config.trains and config.compares_episodes and self.proposals_per_group < 2:
            yield "a group of one trains nothing: set challenger.proposals_per_group to 2 or more"
