"""The engine for models that trees cannot serve: transformers' `generate`, with our own draws."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList

from agent_trainer.config.schema import SamplerConfig
from agent_trainer.model.architecture import kv_values_per_token
from agent_trainer.model.loading import CausalLM
from agent_trainer.sampler.drawing import OpenReply, constrain, draw
from agent_trainer.sampler.interface import Completion, Request
from agent_trainer.trajectory import Ids

_log = logging.getLogger(__name__)

_PREFILL_TOKENS = 2**14
_TRIAL_PROMPTS = [(3, 1, 4), (2, 7, 1, 8, 2, 8, 4, 5)]


class StockEngine:
    """Samples in batches, but reuses no keys or values between requests."""

    def __init__(self, model: CausalLM, config: SamplerConfig) -> None:
        self._model, self._batch_size, self._version = model, config.max_batch_replies, 0
        token_bytes = kv_values_per_token(model.config) * model.dtype.itemsize
        self._cached_tokens = config.cache_mb * 2**20 / max(1, token_bytes)
        if not self._ignores_padding():
            _log.warning(
                "%s does not ignore padding, so its replies are sampled one at a time",
                type(model).__name__,
            )
            self._batch_size = 1

    def reset(self, version: int) -> None:
        self._version = version

    def cancel(self, tickets: Collection[int]) -> None:
        """Does nothing, since every reply ends within the `advance` call that starts it."""

    @torch.inference_mode()
    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        replies = [OpenReply(t, r) for t, r in sorted(requests.items(), key=lambda item: item[1])]
        batch: list[OpenReply] = []
        for reply in replies:
            if batch and not self._fits([*batch, reply]):
                self._generate(batch)
                batch = []
            batch.append(reply)
        if batch:
            self._generate(batch)
        return {reply.ticket: reply.completion() for reply in replies}

    def _fits(self, replies: list[OpenReply]) -> bool:
        """Whether the padded prompts fit in one pass, and their keys and values in the cache."""
        width = max(len(reply.request.prompt_ids) for reply in replies)
        longest = width + max(reply.request.max_tokens for reply in replies)
        return (
            len(replies) <= self._batch_size
            and len(replies) * width <= _PREFILL_TOKENS
            and len(replies) * longest <= self._cached_tokens
        )

    def _generate(self, replies: list[OpenReply]) -> None:
        def choose(_: Tensor, logits: Tensor) -> Tensor:
            live = [index for index, reply in enumerate(replies) if not reply.done]
            temperatures = [replies[index].request.temperature for index in live]
            points = [replies[index].points(1)[0] for index in live]
            matchers = {n: one for n, index in enumerate(live) if (one := replies[index].matcher)}
            drawn = draw(constrain(logits[live], matchers), temperatures, range(len(live)), points)
            for index, token, logprob in zip(live, *drawn, strict=True):
                replies[index].append(token, logprob, self._version)
            chosen = torch.tensor([[reply.ids[-1]] for reply in replies], device=logits.device)
            return torch.zeros_like(logits).scatter_(1, chosen, 1.0)

        def ended(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            return torch.tensor([reply.done for reply in replies], device=ids.device)

        self._call_generate(
            [reply.request.prompt_ids for reply in replies],
            max_new_tokens=max(reply.request.max_tokens for reply in replies),
            logits_processor=LogitsProcessorList([choose]),
            stopping_criteria=[ended],
        )

    @torch.inference_mode()
    def _ignores_padding(self) -> bool:
        """Whether a prompt's next token is as likely beside a longer prompt as it is alone."""
        options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
        alone, padded = (
            self._call_generate(prompts, **options).logits[0][0].log_softmax(-1)
            for prompts in (_TRIAL_PROMPTS[:1], _TRIAL_PROMPTS)
        )
        rounding = 1e-3 if self._model.dtype == torch.float32 else 0.2
        return bool((alone.exp() * (alone - padded).abs()).sum() < rounding)

    def _call_generate(self, prompts: Sequence[Ids], **options: Any) -> Any:
        model, width = self._model, max(map(len, prompts))
        ids = [[0] * (width - len(prompt)) + list(prompt) for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        # The model's own generation settings, such as a repetition penalty, must not apply.
        published, model.generation_config = model.generation_config, GenerationConfig()
        try:
            return model.generate(
                input_ids=torch.tensor(ids, device=model.device),
                attention_mask=torch.tensor(mask, device=model.device),
                use_cache=True,
                **options,
            )
        finally:
            model.generation_config = published
