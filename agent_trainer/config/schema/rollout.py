"""The `rollout` section: the limits of an episode, and how episodes make a batch."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agent_trainer.config.kinds import Count, Penalty, Positive, Reference, References, Whole
from agent_trainer.config.section import EVALUATION, NO_RESULT, PLAY, Section


class EpisodeConfig(Section):
    """The keys under `rollout` that each task of a mix may set for itself."""

    episodes_per_group: Annotated[Count, PLAY]
    max_turns: Annotated[Count, PLAY]
    history_turns: Annotated[Whole | None, PLAY]
    max_reply_tokens: Annotated[Count, PLAY]
    max_context_tokens: Annotated[Count, PLAY]
    reply_format: Annotated[Literal["answer", "raw"], PLAY.added(before="answer")]
    require_think: Annotated[bool, PLAY]
    format_penalty: Annotated[Penalty, PLAY]
    short_think_penalty: Annotated[Penalty, PLAY]
    oversampling: Annotated[Annotated[float, Field(ge=1, strict=True)] | None, PLAY]
    source: Annotated[Reference | None, PLAY.added(before=None)]
    opponent: Annotated[Reference | None, PLAY.added(before=None)]
    eval_opponents: Annotated[References | None, EVALUATION.added(before=None)]

    @model_validator(mode="after")
    def _leaves_room_for_a_prompt(self) -> Self:
        if self.max_reply_tokens >= self.max_context_tokens:
            raise ValueError(
                "rollout.max_context_tokens covers prompt and reply together: "
                "raise it above rollout.max_reply_tokens"
            )
        return self


class RolloutConfig(EpisodeConfig):
    groups_per_step: Annotated[Count, PLAY]
    temperature: Annotated[Positive, PLAY]
    max_concurrent_episodes: Annotated[Count, NO_RESULT]
    max_processes: Annotated[Whole, NO_RESULT.added(before=64)]
    env_timeout_seconds: Annotated[Positive, NO_RESULT]
    task_timeout_seconds: Annotated[Positive, NO_RESULT]
    max_staleness: Annotated[Whole, PLAY]
    publish_every: Annotated[Count, PLAY]
    max_regenerations: Annotated[Whole, PLAY]
    continue_replies: Annotated[bool, PLAY]
    carry_episodes: Annotated[bool, PLAY]

    @model_validator(mode="after")
    def _publishes_in_time(self) -> Self:
        if self.publish_every > self.max_staleness + 1:
            raise ValueError(
                f"under rollout.publish_every={self.publish_every} data lags by up to "
                f"{self.publish_every - 1} step(s): raise rollout.max_staleness to that"
            )
        return self
