"""`sampler=native`: a transformers model in this process, the learner's own or a copy of it."""

from collections.abc import Collection

import torch

from agent_trainer.config.schema import SamplerConfig
from agent_trainer.model.loading import CausalLM
from agent_trainer.model.lora import adapter_weights
from agent_trainer.model.precision import computing_in
from agent_trainer.model.weights import Checksums, checksum
from agent_trainer.sampler.interface import Completion, Request, Weights
from agent_trainer.sampler.native import NativeEngine
from agent_trainer.sampler.stock import StockEngine


class LocalEngine:
    def __init__(self, model: CausalLM, config: SamplerConfig, dtype: str, trees: bool) -> None:
        self._model, self._dtype, self._version = model, dtype, 0
        self._engine = (NativeEngine if trees else StockEngine)(model, config)

    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        with computing_in(self._dtype, self._model.device):
            return self._engine.advance(requests)

    def cancel(self, tickets: Collection[int]) -> None:
        self._engine.cancel(tickets)

    def sleep(self) -> None:
        self._engine.reset(self._version)

    @torch.no_grad()
    def publish(self, version: int, weights: Weights | None) -> Checksums:
        self._version = version
        self._engine.reset(version)
        if weights is None:
            return {}
        state = adapter_weights(self._model) or self._model.state_dict(keep_vars=True)
        for name, tensor in weights:  # In the sender's dtype, which for a norm may be wider.
            state[name].data = tensor.to(self._model.device, copy=True)
        return {name: checksum(tensor) for name, tensor in state.items()}

    def close(self) -> None:
        """Does nothing, since this engine holds only memory."""
