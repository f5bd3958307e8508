"""The `cluster` section: where the model runs."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agent_trainer.config.kinds import (
    Count,
    Text,
    Whole,
)
from agent_trainer.config.section import (
    NO_RESULT,
    Section,
)


class ClusterConfig(Section):
    backend: Annotated[Literal["ray", "inline"], NO_RESULT]
    threads: Annotated[Count | None, NO_RESULT]
    learners: Annotated[Count, NO_RESULT]
    samplers: Annotated[Whole, NO_RESULT]
    address: Annotated[Text | None, NO_RESULT]
    interface: Annotated[Text | None, NO_RESULT]
    rendezvous_port: Annotated[Annotated[int, Field(ge=1, le=65535, strict=True)] | None, NO_RESULT]

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.backend == "inline" and (self.learners > 1 or self.samplers or self.address):
            raise ValueError(
                "cluster.learners, cluster.samplers and cluster.address need Ray: set cluster=ray"
            )
        port = re.fullmatch(r"(?:[\w.-]+|\[[\w:]+\]):(\d+)", self.address or "")
        if self.address and not (port and int(port[1]) < 2**16):
            raise ValueError("cluster.address must be the Ray head's host:port, as in node1:6379")
        return self
