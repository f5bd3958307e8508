"""The `skill` section of the config."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from agent_trainer import Affects, FrozenModelSettings, RecipeSettings

if TYPE_CHECKING:  # Config is built from the recipes' sections, so importing it is circular.
    from agent_trainer import Config

_PLAY = Affects(train=True, eval=True, collect=True)

Count = Annotated[int, Field(ge=1, strict=True)]


class Settings(RecipeSettings):
    source = "agent_trainer.recipes.skill.source:Skills"
    repeatable = False

    style: Annotated[str, Field(min_length=1), _PLAY]
    attempts: Annotated[Count, _PLAY]
    length_penalty: Annotated[float, Field(ge=0, strict=True), _PLAY]
    reflexion: Annotated[bool, _PLAY]
    placebo: Annotated[str, Field(min_length=1), Affects(eval=True)]
    min_gain: Annotated[float, Field(ge=0, le=1, strict=True), _PLAY]
    max_characters: Annotated[Count, _PLAY]
    executor: FrozenModelSettings
    teacher: FrozenModelSettings

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.length_penalty >= 1 / self.attempts:
            raise ValueError(
                "a short skill must never beat one that passes more often: lower "
                f"skill.length_penalty below {1 / self.attempts:g}"
            )
        if not self.executor.path:
            raise ValueError("no executor is named: set skill.executor.path")
        if self.teacher.path and not self.reflexion:
            raise ValueError("the teacher diagnoses failed attempts: set skill.reflexion=true")
        return self

    def faults(self, config: "Config") -> Iterator[str]:
        if config.eval.agent != "model" or not config.local:
            yield "skills need a model and a local task: set eval.agent=model, or skill=null"
        if self.executor.max_reply_tokens >= config.rollout.max_context_tokens:
            yield "raise rollout.max_context_tokens above skill.executor.max_reply_tokens"
        if config.algo.surrogate == "opsd" and not self.reflexion:
            yield "opsd needs privileged prompts: set skill.reflexion=true"
        if config.trains and config.algo.gigpo:
            yield "a skill is one turn, so GiGPO has no states to compare: choose algo=bnpo"
