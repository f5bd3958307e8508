"""Runs a stock model with our own way of mixing tokens: along a tree, or from a cache.

Attention is replaced through transformers' attention interface. A recurrent or convolution layer
keeps its own code, and is only told which state to start from.

Shapes: B rows, N tokens, H heads, D width.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.modeling_layers import GradientCheckpointingLayer

from agent_trainer.model.lean_layers import use_lean_layers
from agent_trainer.model.recurrence import CarriedState, State, Step
from agent_trainer.model.scores import Scoring, attend_by_products

IMPLEMENTATION = "agent_trainer"


class Mixing(Protocol):
    """Decides which earlier tokens each token of a forward pass follows."""

    def attend(
        self, layer: int, query_BHND: Tensor, key: Tensor, value: Tensor, scoring: Scoring
    ) -> Tensor:
        """Returns the output of an attention layer, as (B, N, H, D)."""

    def recur(self, layer: int, step: Step, hidden_BND: Tensor) -> Tensor:
        """Returns the output of a recurrent or convolution layer, which `step` runs."""


def hidden_states(
    backbone: nn.Module, ids_BN: Tensor, positions_BN: Tensor, mixing: Mixing
) -> Tensor:
    """Runs the backbone with `mixing`, and returns the last hidden state of every token.

    If a tree names its `outputs`, a model with lean layers returns those tokens' states only.
    """
    unused_mask = torch.empty(0, 0, 0, 0)  # Given four dimensions, transformers builds no mask.
    output = backbone(
        input_ids=ids_BN,
        position_ids=positions_BN,
        attention_mask=unused_mask,
        use_cache=False,
        mixing=mixing,
    )
    return output.last_hidden_state


def take_over_mixing(model: Any) -> None:
    """Patches the model so that `hidden_states` works on it. Ordinary calls keep their results."""
    model.set_attn_implementation(IMPLEMENTATION)
    use_lean_layers(model)
    for layer, mixer in recurrent_layers(model):
        mixer.forward = partial(_mix, mixer, mixer.forward)
        layer.forward = partial(_hand_down, mixer, layer.forward)


def recurrent_layers(model: nn.Module) -> list[tuple[nn.Module, Any]]:
    """Each layer that carries a state, with the part that does. Such a part has a convolution."""
    return [
        (layer, part)
        for layer in model.modules()
        if isinstance(layer, GradientCheckpointingLayer)
        for part in layer.children()
        if any(isinstance(child, nn.Conv1d) for child in part.children())
    ]


def _hand_down(mixer: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Runs a layer with `mixing` set on its mixer, as not every layer passes its keywords on."""
    mixer.mixing = kwargs.get("mixing")
    try:
        return forward(*args, **kwargs)
    finally:
        mixer.mixing = None


def _mix(mixer: Any, forward: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    if mixer.mixing is None:
        return forward(*args, **kwargs)
    parameters = inspect.signature(forward).parameters
    cache_argument = "cache_params" if "cache_params" in parameters else "past_key_values"

    def step(hidden_BND: Tensor, state: State) -> tuple[Tensor, State]:
        carried = CarriedState(mixer.layer_idx, state)
        return forward(hidden_BND, **{cache_argument: carried}), carried.state

    return mixer.mixing.recur(mixer.layer_idx, step, args[0] if args else kwargs["hidden_states"])


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    mixing: Mixing | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    scoring = Scoring(
        scale=kwargs.get("scaling") or query.shape[-1] ** -0.5,
        window=kwargs.get("sliding_window"),
        cap=kwargs.get("softcap"),
        sinks_H=kwargs.get("s_aux"),
    )
    if mixing is None and scoring.is_plain:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    # Under autocast, rotary embeddings and norms leave some of the three in float32.
    device = query.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else value.dtype
    query, key, value = query.to(dtype), key.to(dtype), value.to(dtype)
    if mixing is not None:
        return mixing.attend(module.layer_idx, query, key, value, scoring), None
    if attention_mask is None:  # transformers leaves out a mask that is merely causal.
        queries, keys = query.shape[2], key.shape[2]
        attention_mask = query.new_ones(1, 1, queries, keys).bool().tril(keys - queries)
    return attend_by_products(query, key, value, attention_mask, scoring).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
