"""The `env` and `tasks` sections: what is played."""

from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from agent_trainer.config.kinds import (
    Count,
    NonNegative,
    Number,
    Reference,
    References,
    Schedule,
    Text,
)
from agent_trainer.config.schema.rollout import EpisodeConfig
from agent_trainer.config.section import PLAY, Section


class DatasetConfig(Section):
    """The keys of `env=dataset`."""

    data: Annotated[Reference | None, PLAY.added(before=None)]
    prompt: Annotated[Text | None, PLAY.added(before=None)]
    subset: Annotated[Text | None, PLAY.added(before=None)]
    split: Annotated[Text, PLAY.added(before="train")]
    eval_data: Annotated[Reference | None, PLAY.added(before=None)]
    eval_split: Annotated[Text | None, PLAY.added(before=None)]
    eval_share: Annotated[float, Field(ge=0, le=1, strict=True), PLAY.added(before=0.1)]
    rewards: Annotated[References, PLAY.added(before=[])]
    reward_weights: Annotated[list[Number] | None, PLAY.added(before=None)]
    success_reward: Annotated[Text | None, PLAY.added(before=None)]
    success_at: Annotated[Number | None, PLAY.added(before=1.0)]
    tools: Annotated[References, PLAY.added(before=[])]
    mcp_servers: Annotated[References, PLAY.added(before=[])]
    environment_factory: Annotated[Reference | None, PLAY.added(before=None)]
    rollout: Annotated[Reference | None, PLAY.added(before=None)]

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.reward_weights is not None and len(self.reward_weights) != len(self.rewards):
            raise ValueError(
                f"env.reward_weights has {len(self.reward_weights)} weight(s) for "
                f"{len(self.rewards)} reward(s): give one for each"
            )
        if self.rollout and (self.tools or self.mcp_servers or self.environment_factory):
            raise ValueError(
                "env.rollout replaces the tool loop, so env.tools, env.mcp_servers and "
                "env.environment_factory have no effect: pass the tools to policy.chat in the "
                "rollout, and call them there"
            )
        return self


class EnvConfig(Section):
    """An environment's `name` and `id`. Any other key is an argument, checked when it loads."""

    model_config = ConfigDict(extra="allow")
    name: Annotated[Text, PLAY]
    id: Annotated[Reference, PLAY]

    @property
    def args(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if key != "made_by"}

    @property
    def made_by(self) -> str | None:
        """The adapter to call with `id` and the arguments, if `id` belongs to another library."""
        return (self.model_extra or {}).get("made_by")

    @property
    def dataset(self) -> DatasetConfig | None:
        """The dataset's settings if this is `env=dataset`, and otherwise None."""
        return DatasetConfig.model_validate(self.args) if self.id == "dataset" else None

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


class TaskConfig(Section):
    env: Annotated[Text, PLAY]
    env_args: EnvConfig
    rollout: EpisodeConfig
    weight: Annotated[NonNegative, PLAY] = 1.0
    schedule: Annotated[Schedule, PLAY] = "constant"
    final_weight: Annotated[NonNegative | None, PLAY] = None
    schedule_steps: Annotated[Count, PLAY] = 1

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
