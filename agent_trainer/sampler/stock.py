"""The engine for models that trees cannot serve: transformers' `generate`, with our own draws."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from agent_trainer.config.schema import SamplerConfig
from agent_trainer.model.architecture import kv_values_per_token
from agent_trainer.model.loading import CausalLM
from agent_trainer.sampler.drawing import Draft, draw
from agent_trainer.sampler.interface import Completion, Request

_PREFILL_TOKENS = 2**14


class StockEngine:
    """Batched, but it reuses no keys or values between requests."""

    def __init__(self, model: CausalLM, config: SamplerConfig) -> None:
        self._model, self._batch_size, self._version = model, config.max_batch_replies, 0
        token_bytes = kv_values_per_token(model.config) * model.dtype.itemsize
        self._cached_tokens = config.cache_mb * 2**20 / max(1, token_bytes)

    def reset(self, version: int) -> None:
        self._version = version

    def cancel(self, tickets: Collection[int]) -> None:
        """No reply outlasts a call."""

    @torch.inference_mode()
    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        drafts = [Draft(t, r) for t, r in sorted(requests.items(), key=lambda item: item[1])]
        batch: list[Draft] = []
        for draft in drafts:
            if batch and not self._fits([*batch, draft]):
                self._generate(batch)
                batch = []
            batch.append(draft)
        if batch:
            self._generate(batch)
        return {draft.ticket: draft.completion() for draft in drafts}

    def _fits(self, drafts: list[Draft]) -> bool:
        """Whether the padded prompts fit in one pass, and their keys and values in the cache."""
        width = max(len(draft.request.prompt_ids) for draft in drafts)
        longest = width + max(draft.request.max_tokens for draft in drafts)
        return (
            len(drafts) <= self._batch_size
            and len(drafts) * width <= _PREFILL_TOKENS
            and len(drafts) * longest <= self._cached_tokens
        )

    def _generate(self, drafts: list[Draft]) -> None:
        model: Any = self._model

        def choose(_: Tensor, logits: Tensor) -> Tensor:
            live = [index for index, draft in enumerate(drafts) if not draft.done]
            draw(logits[live], [drafts[index] for index in live], self._version)
            chosen = torch.tensor([[draft.ids[-1]] for draft in drafts], device=logits.device)
            return torch.zeros_like(logits).scatter_(1, chosen, 1.0)

        def ended(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.tensor([draft.done for draft in drafts], device=ids.device)

        prompts = [list(draft.request.prompt_ids) for draft in drafts]
        width = max(map(len, prompts))
        ids = [[0] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        # The model's own generation settings, such as a repetition penalty, must not apply.
        published, model.generation_config = model.generation_config, GenerationConfig()
        try:
            model.generate(
                input_ids=torch.tensor(ids, device=model.device),
                attention_mask=torch.tensor(mask, device=model.device),
                max_new_tokens=max(draft.request.max_tokens for draft in drafts),
                logits_processor=LogitsProcessorList([choose]),
                stopping_criteria=[ended],
                use_cache=True,
            )
        finally:
            model.generation_config = published
