"""The `eval`, `collect`, `replay` and `check` sections, one for each mode beside training."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agent_trainer.config.kinds import Count, NonNegative, Positive, Text, Whole
from agent_trainer.config.section import COLLECTION, EVALUATION, NO_RESULT, Affects, Section


class EvalConfig(Section):
    episodes: Annotated[Count, EVALUATION]
    temperature: Annotated[NonNegative, EVALUATION]
    agent: Annotated[
        Literal["model", "random", "teacher", "optimal"], Affects(eval=True, collect=True)
    ]
    repeats: Annotated[Count, EVALUATION]
    capacity_share: Annotated[Annotated[float, Field(gt=0, le=1, strict=True)] | None, EVALUATION]

    @model_validator(mode="after")
    def _repeats_differ(self) -> Self:
        if self.repeats > 1 and self.agent == "model" and not self.temperature:
            raise ValueError("greedy eval.repeats are all the same: raise eval.temperature above 0")
        return self


class CollectConfig(Section):
    shards: Annotated[Count, COLLECTION]
    shard: Annotated[Whole, COLLECTION]
    skip_ids: Annotated[Text | None, COLLECTION]

    @model_validator(mode="after")
    def _shard_exists(self) -> Self:
        if self.shard >= self.shards:
            raise ValueError(
                f"collect.shard counts from 0: give one below collect.shards={self.shards}"
            )
        return self


class ReplayConfig(Section):
    run: Annotated[Text | None, NO_RESULT.added(before=None)]
    episode: Annotated[Text | None, NO_RESULT.added(before=None)]
    continuations: Annotated[Count, NO_RESULT.added(before=16)]
    temperature: Annotated[Positive | None, NO_RESULT.added(before=None)]
    model: Annotated[Text | None, NO_RESULT.added(before=None)]
    turn: Annotated[Whole | None, NO_RESULT.added(before=None)]
    action: Annotated[Text | None, NO_RESULT.added(before=None)]
    reply: Annotated[Text | None, NO_RESULT.added(before=None)]
    correct_map: Annotated[bool, NO_RESULT.added(before=False)]

    @model_validator(mode="after")
    def _makes_one_change(self) -> Self:
        changes = [name for name in ("action", "reply", "correct_map") if getattr(self, name)]
        if changes[1:]:
            raise ValueError(f"a replay makes one change: drop replay.{changes[1]}")
        if self.turn is None and (self.action or self.reply):
            raise ValueError(f"replay.{changes[0]} needs a turn to change: set replay.turn")
        if self.turn is not None and not changes:
            raise ValueError(
                "replay.turn is the turn to change: add replay.action, replay.reply or "
                "replay.correct_map=true"
            )
        return self


class CheckConfig(Section):
    device_gb: Annotated[Positive | None, NO_RESULT]
    episodes: Annotated[Whole, NO_RESULT.added(before=4)]
    fetch_model: Annotated[bool, NO_RESULT]
