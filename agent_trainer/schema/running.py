"""The sections that say where a run takes place, and what it keeps."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from agent_trainer.schema.kinds import (
    URL,
    Count,
    Positive,
    Section,
    Text,
    Whole,
)


class RunConfig(Section):
    name: Text
    dir: Text | None
    seed: Whole
    steps: Whole
    save_every: Whole
    eval_every: Whole
    keep_last: Count
    keep_every: Whole
    fork_from: Text | None
    deterministic: bool
    stop_on_collapse: bool


class SamplerConfig(Section):
    backend: Literal["native", "vllm", "api"]
    max_batch_replies: Count
    cache_mb: Positive
    tensor_parallel: Count
    base_url: Text | None
    retries: Whole

    @model_validator(mode="after")
    def _url_goes_with_the_api(self) -> Self:
        if self.base_url and self.backend != "api":
            raise ValueError("sampler.base_url has no effect on a local model: add sampler=api")
        if self.backend == "api" and not re.fullmatch(URL, self.base_url or ""):
            raise ValueError(
                "sampler=api needs sampler.base_url, as in http://127.0.0.1:8000/v1, with no query "
                "or password: the key comes from OPENAI_API_KEY"
            )
        return self

    @model_validator(mode="after")
    def _only_vllm_spans_devices(self) -> Self:
        if self.tensor_parallel > 1 and self.backend != "vllm":
            raise ValueError("sampler.tensor_parallel needs vLLM: add sampler=vllm")
        return self


class ClusterConfig(Section):
    backend: Literal["ray", "inline"]
    threads: Count | None
    learners: Count
    samplers: Whole
    address: Text | None
    interface: Text | None
    rendezvous_port: Annotated[int, Field(ge=1, le=65535, strict=True)] | None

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


class GatewayConfig(Section):
    host: Text
    port: Annotated[int, Field(ge=0, le=65535, strict=True)]
    collection: Literal[
        "finish_enough_tasks",
        "finish_enough_non_dummy_tasks",
        "finish_enough_episodes",
        "any_client_agree_sync_weight",
        "all_clients_agree_sync_weight",
    ]
    episode_timeout_seconds: Positive
    client_timeout_seconds: Positive
    max_open_episodes: Count
    max_queued_groups: Count
    max_body_mb: Positive

    @field_validator("collection", mode="before")
    @classmethod
    def _also_by_its_name_in_agentjet(cls, name: Any) -> Any:
        return name.removeprefix("rollout_until_") if isinstance(name, str) else name

    @property
    def by_agreement(self) -> bool:
        return "agree" in self.collection


class LogConfig(Section):
    wandb: Literal["disabled", "offline", "online"]
    wandb_project: Text
    token_ids: bool
    report: bool


class CheckConfig(Section):
    device_gb: Positive | None
    fetch_model: bool
