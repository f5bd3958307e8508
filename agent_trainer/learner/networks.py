"""The policy and the critic. Each does all its work inside `forward`, so it can be sharded."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from agent_trainer.learner.packing import MicroBatch
from agent_trainer.model.loading import CausalLM, head_logits
from agent_trainer.model.lora import adapter_off
from agent_trainer.model.precision import computing_in

_LOGITS_PER_CHUNK = 2**24  # 64 MB in float32.

Scorer = Callable[[MicroBatch, float], tuple[Tensor, Tensor]]  # As `Policy.forward`.


class Policy(nn.Module):
    def __init__(self, model: CausalLM, dtype: str = "float32") -> None:
        super().__init__()
        self.model, self._dtype = model, dtype

    def forward(
        self, batch: MicroBatch, temperature: float, train_entropy: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The log-prob of each reply token, and the entropy where it was drawn."""
        rows = max(1, _LOGITS_PER_CHUNK // self.model.get_output_embeddings().weight.shape[0])
        options = (temperature, train_entropy)
        with computing_in(self._dtype, batch.ids_BN.device):
            hidden = batch.hidden_UD(self.model.base_model)
            *others, last = zip(hidden.split(rows), batch.targets_U.split(rows), strict=True)
            # Logits are computed again in the backward pass, but for the chunk it starts with.
            scores = [_recomputed(self._score, *chunk, *options) for chunk in others]
            scores.append(self._score(*last, *options))
        logprobs_U, entropy_U = (torch.cat(parts) for parts in zip(*scores, strict=True))
        return logprobs_U.index_select(0, batch.pair_T), entropy_U.index_select(0, batch.pair_T)

    def _score(
        self, hidden: Tensor, targets: Tensor, temperature: float, train_entropy: bool
    ) -> tuple[Tensor, Tensor]:
        logprobs = (head_logits(self.model, hidden).float() / temperature).log_softmax(-1)
        source = logprobs if train_entropy else logprobs.detach()
        return logprobs.gather(-1, targets[:, None])[:, 0], -(source.exp() * source).sum(-1)


def without_adapter(policy: Policy) -> Scorer:
    """A KL reference that takes no memory."""

    def score(batch: MicroBatch, temperature: float) -> tuple[Tensor, Tensor]:
        with adapter_off(policy.model):
            return policy(batch, temperature)

    return score


class Critic(nn.Module):
    """A backbone like the policy's, and a scalar head that starts at 0."""

    def __init__(
        self, model: CausalLM, dtype: str = "float32", backbone: nn.Module | None = None
    ) -> None:
        """Unless it is given, the backbone is a copy that shares the frozen weights."""
        super().__init__()
        shared = {id(p): p for p in model.parameters() if not p.requires_grad}
        self.backbone, self._dtype = backbone or copy.deepcopy(model.base_model, shared), dtype
        self.head = nn.Linear(model.get_output_embeddings().in_features, 1, device=model.device)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: MicroBatch) -> Tensor:
        """The value of the state before each reply token."""
        with computing_in(self._dtype, batch.ids_BN.device):
            hidden = batch.hidden_UD(self.backbone)
        values_U1 = functional.linear(*(t.float() for t in (hidden, *self.head.parameters())))
        return values_U1[:, 0].index_select(0, batch.pair_T)


def recompute_activations(model: CausalLM) -> None:
    """transformers' own switch works only in training mode, which would also turn dropout on."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(_recomputed, layer.forward)


def _recomputed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=False, **kwargs)
