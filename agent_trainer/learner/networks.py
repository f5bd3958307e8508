"""The policy and the critic. Each does all its work inside `forward`, so it can be sharded."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from transformers.modeling_layers import GradientCheckpointingLayer

from agent_trainer.learner import head
from agent_trainer.learner.packing import MicroBatch
from agent_trainer.model.loading import CausalLM
from agent_trainer.model.lora import frozen_copy
from agent_trainer.model.precision import computing_in

Scorer = Callable[[MicroBatch, float], tuple[Tensor, Tensor]]  # As `PolicyNetwork.forward`.


class PolicyNetwork(nn.Module):
    def __init__(self, model: CausalLM, dtype: str = "float32") -> None:
        super().__init__()
        self.model, self._dtype = model, dtype

    def forward(self, batch: MicroBatch, temperature: float) -> tuple[Tensor, Tensor]:
        """The log-prob of each reply token, and the entropy where it was drawn."""
        with computing_in(self._dtype, batch.ids_BN.device):
            hidden_UD = batch.hidden_UD(self.model.base_model)
        logprobs_U, entropy_U = head.score(
            self.model, hidden_UD, batch.targets_U, temperature, self._dtype, batch.masks
        )
        return logprobs_U.index_select(0, batch.pair_T), entropy_U.index_select(0, batch.pair_T)


def as_it_is_now(policy: PolicyNetwork) -> Scorer:
    """A frozen copy of a LoRA policy, as the KL reference. It copies only the adapter."""
    restored = frozen_copy(policy.model)

    def score(batch: MicroBatch, temperature: float) -> tuple[Tensor, Tensor]:
        with restored():
            return policy(batch, temperature)

    return score


class Critic(nn.Module):
    """A backbone like the policy's, and a scalar head that starts at 0."""

    def __init__(
        self, model: CausalLM, dtype: str = "float32", backbone: nn.Module | None = None
    ) -> None:
        """By default the backbone is a copy of the model's, which shares the frozen weights."""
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


def recompute_activations(model: CausalLM, is_on: Callable[[], bool] = lambda: True) -> None:
    """Makes each layer recompute its activations in the backward pass, whenever `is_on()`.

    transformers' own switch works only in training mode, which would also turn dropout on.
    """
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(_recomputed, is_on, layer.forward)


def _recomputed(
    is_on: Callable[[], bool], function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if not (torch.is_grad_enabled() and is_on()):
        return function(*args, **kwargs)
    options: dict[str, Any] = {"use_reentrant": False, "preserve_rng_state": False}
    if args and args[0].is_cpu:  # On a CPU, attention is slow and its output small, so it is kept.
        kept = [torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default]
        options["context_fn"] = partial(create_selective_checkpoint_contexts, kept)
    return checkpoint(function, *args, **options, **kwargs)
