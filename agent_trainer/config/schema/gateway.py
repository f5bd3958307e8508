"""The `gateway` section: HTTP for outside agents."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from agent_trainer.config.kinds import Count, Positive, Text
from agent_trainer.config.section import BATCHES, NO_RESULT, Section


class GatewayConfig(Section):
    host: Annotated[Text, NO_RESULT]
    port: Annotated[int, Field(ge=0, le=65535, strict=True), NO_RESULT]
    collection: Annotated[
        Literal[
            "finish_enough_tasks",
            "finish_enough_non_dummy_tasks",
            "finish_enough_episodes",
            "any_client_agree_sync_weight",
            "all_clients_agree_sync_weight",
        ],
        BATCHES,
    ]
    episode_timeout_seconds: Annotated[Positive, NO_RESULT]
    client_timeout_seconds: Annotated[Positive, NO_RESULT]
    max_open_episodes: Annotated[Count, NO_RESULT]
    max_queued_groups: Annotated[Count, NO_RESULT]
    max_body_mb: Annotated[Positive, NO_RESULT]
    max_connections: Annotated[Count, NO_RESULT.added(before=8192)]

    @field_validator("collection", mode="before")
    @classmethod
    def _also_by_its_name_in_agentjet(cls, name: Any) -> Any:
        return name.removeprefix("rollout_until_") if isinstance(name, str) else name

    @property
    def by_agreement(self) -> bool:
        return "agree" in self.collection
