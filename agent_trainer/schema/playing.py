"""The sections that say what is played: environments, episodes, mixes and roles."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from agent_trainer.schema.kinds import (
    URL,
    Count,
    NonNegative,
    Penalty,
    Positive,
    Schedule,
    Section,
    Share,
    Text,
    Whole,
)


class EnvConfig(Section):
    """Any further key is an argument of the environment, and is checked against it."""

    model_config = ConfigDict(extra="allow")
    name: Text
    id: Text

    @property
    def args(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def outside(self) -> bool:
        """Whether its groups come through the gateway."""
        return self.id in ("swarm", "atropos")

    @model_validator(mode="after")
    def _outside_tasks_take_no_arguments(self) -> Self:
        if self.outside and self.args:
            raise ValueError(
                f"env.{next(iter(self.args))} has no effect, because the environments of "
                f"env={self.id} run outside the trainer: remove it"
            )
        return self


class EpisodeConfig(Section):
    """The keys under `rollout` that each task of a mix may set for itself."""

    episodes_per_group: Count
    max_turns: Count
    history_turns: Whole | None
    max_reply_tokens: Count
    max_context_tokens: Count
    require_think: bool
    format_penalty: Penalty
    short_think_penalty: Penalty
    oversampling: Annotated[float, Field(ge=1, strict=True)] | None

    @model_validator(mode="after")
    def _leaves_room_for_a_prompt(self) -> Self:
        if self.max_reply_tokens >= self.max_context_tokens:
            raise ValueError(
                "rollout.max_context_tokens covers prompt and reply together: "
                "raise it above rollout.max_reply_tokens"
            )
        return self


class RolloutConfig(EpisodeConfig):
    groups_per_step: Count
    temperature: Positive
    max_concurrent_episodes: Count
    env_timeout_seconds: Positive
    task_timeout_seconds: Positive
    max_staleness: Whole
    publish_every: Count
    max_regenerations: Whole
    continue_replies: bool
    carry_episodes: bool

    @model_validator(mode="after")
    def _publishes_in_time(self) -> Self:
        if self.publish_every > self.max_staleness + 1:
            raise ValueError(
                f"under rollout.publish_every={self.publish_every} data lags by up to "
                f"{self.publish_every - 1} step(s): raise rollout.max_staleness to that"
            )
        return self


class TaskConfig(Section):
    env: Text
    env_args: EnvConfig
    rollout: EpisodeConfig
    weight: NonNegative = 1.0
    schedule: Schedule = "constant"
    final_weight: NonNegative | None = None
    schedule_steps: Count = 1

    @property
    def last_weight(self) -> float:
        return self.weight if self.final_weight is None else self.final_weight

    @model_validator(mode="after")
    def _schedule_has_an_end(self) -> Self:
        if (self.schedule == "constant") != (self.final_weight is None):
            raise ValueError(
                "final_weight goes with schedule=linear or cosine: set both or neither"
            )
        return self


class EvalConfig(Section):
    episodes: Count
    temperature: NonNegative
    agent: Literal["model", "random", "teacher", "optimal"]
    repeats: Count
    capacity_share: Annotated[float, Field(gt=0, le=1, strict=True)] | None

    @model_validator(mode="after")
    def _repeats_differ(self) -> Self:
        if self.repeats > 1 and self.agent == "model" and not self.temperature:
            raise ValueError("greedy eval.repeats are all the same: raise eval.temperature above 0")
        return self


class ChallengerConfig(Section):
    kind: Text
    task: Text | None
    proposals_per_group: Count
    max_turns: Count
    target_pass_rate: Share
    tolerance: Positive
    pass_band: tuple[Share, Share]

    @model_validator(mode="after")
    def _band_is_a_range(self) -> Self:
        if self.pass_band[0] >= self.pass_band[1]:
            raise ValueError("challenger.pass_band must be [low, high], as in [0,1]")
        return self


class FrozenModelConfig(Section):
    path: Text | None
    backend: Literal["native", "vllm", "api"]
    base_url: Text | None
    temperature: NonNegative
    max_reply_tokens: Count

    @model_validator(mode="after")
    def _url_goes_with_the_api(self) -> Self:
        is_url = re.fullmatch(URL, self.base_url or "")
        if not is_url if self.backend == "api" else self.base_url:
            raise ValueError(
                "skill.executor and skill.teacher take backend=api and a base_url together, as in "
                "http://127.0.0.1:8000/v1, with no password: the key comes from OPENAI_API_KEY"
            )
        return self


class SkillConfig(Section):
    style: Text
    attempts: Count
    length_penalty: NonNegative
    reflexion: bool
    placebo: Text
    min_gain: Share
    max_characters: Count
    executor: FrozenModelConfig
    teacher: FrozenModelConfig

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


class CollectConfig(Section):
    shards: Count
    shard: Whole
    skip_ids: Text | None

    @model_validator(mode="after")
    def _shard_exists(self) -> Self:
        if self.shard >= self.shards:
            raise ValueError(
                f"collect.shard counts from 0: give one below collect.shards={self.shards}"
            )
        return self
