"""A model that episodes can be played with, wherever it runs."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

from agent_trainer.chat.template import Chat
from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.rollout.api_policy import ApiPolicy
from agent_trainer.rollout.model_policy import ModelPolicy
from agent_trainer.rollout.policy import Endpoint, Policy
from agent_trainer.sampler.api import ApiSampler
from agent_trainer.sampler.interface import Sampler
from agent_trainer.sampler.pool import SamplerPool


@dataclass
class Model:
    """A handle on a model, as `Task.add_frozen_model` returns it. Pass it to `Task.play`."""

    temperature: float
    eval_temperature: float
    max_reply_tokens: int | None = None  # Replaces the task's limit.
    timeout_seconds: float | None = None  # The time limit of one request to an API.
    template_args: Mapping[str, Any] = field(default_factory=dict)  # Only for a frozen model.
    # Tasks are opened before any weights load, so the session fills in these four later.
    chat: Chat | None = None
    pool: SamplerPool | None = None
    api: ApiSampler | None = None
    serve: Callable[[ModelPolicy], AbstractAsyncContextManager[Endpoint]] | None = None

    @property
    def version(self) -> int:
        """The number of RL steps that have trained the weights which now sample."""
        return max(0, self.pool.version) if self.pool else 0

    def _policy(self, limits: EpisodeConfig, seed: int, evaluation: bool = False) -> Policy:
        """A `Policy` for one episode. Until the model is loaded, each reply is a placeholder."""
        temperature = self.eval_temperature if evaluation else self.temperature
        if self.max_reply_tokens:
            limits = limits.model_copy(update={"max_reply_tokens": self.max_reply_tokens})
        if self.api:
            return ApiPolicy(limits, seed, self.api, temperature)
        if self.chat is None:
            return Policy(limits, seed)
        sampler = self._sampler(seed, evaluation) if self.pool else None
        policy = ModelPolicy(limits, seed, self.chat, sampler, temperature)
        policy._serve = self.serve
        return policy

    def _sampler(self, seed: int, evaluation: bool) -> Sampler:
        assert self.pool is not None
        return self.pool.route(seed, evaluation)
