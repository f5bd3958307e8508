"""Llama's and Qwen's decoder layers in fewer operations, for float32 on a processor.

There, each small operation is a trip through memory, and stock norms and rotary embeddings take
about ten each. The last layer also leaves out the tokens whose output nobody reads. The weights and
the projections stay the model's own, and the trial at start-up compares this with the stock code.

Shapes: B rows, N tokens, H heads, D width.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from agent_trainer.model.attention import TreeAttention
from agent_trainer.model.scores import Scoring

_KNOWN_LAYERS = {"LlamaDecoderLayer", "Qwen2DecoderLayer", "Qwen3DecoderLayer"}


def use_lean_layers(model: Any) -> None:
    """Swaps in the lean layers. They serve only the passes that `hidden_states` makes."""
    if model.device.type == "cpu" and model.dtype == torch.float32:
        for layer in model.modules():
            if type(layer).__name__ in _KNOWN_LAYERS:
                layer.forward = partial(_forward, layer, layer.forward)


def _forward(layer: Any, stock: Callable[..., Tensor], hidden_BND: Tensor, **kwargs: Any) -> Tensor:
    mixing, attention = kwargs.get("mixing"), layer.self_attn
    if mixing is None or hidden_BND.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return stock(hidden_BND, **kwargs)
    normed_BND = _normed(hidden_BND, layer.input_layernorm)
    angles = _angles(*kwargs["position_embeddings"])
    key_BHND = _heads(attention, "k", normed_BND, angles)
    value_BHND = _split(attention.v_proj(normed_BND), attention.head_dim).transpose(1, 2)

    is_last = attention.layer_idx == attention.config.num_hidden_layers - 1
    if is_last and isinstance(mixing, TreeAttention) and mixing.for_outputs:
        nodes, mixing = mixing.for_outputs
        hidden_BND, normed_BND, *angles = (
            tensor.index_select(1, nodes) for tensor in (hidden_BND, normed_BND, *angles)
        )
    query_BHND = _heads(attention, "q", normed_BND, angles)
    scoring = Scoring(attention.scaling, getattr(attention, "sliding_window", None))
    mixed_BNHD = mixing.attend(attention.layer_idx, query_BHND, key_BHND, value_BHND, scoring)
    hidden_BND = hidden_BND + attention.o_proj(mixed_BNHD.flatten(2))
    return hidden_BND + layer.mlp(_normed(hidden_BND, layer.post_attention_layernorm))


def _heads(attention: Any, kind: str, normed_BND: Tensor, angles: list[Tensor]) -> Tensor:
    """The queries (`q`) or the keys (`k`), as (B, H, N, D)."""
    heads_BNHD = _split(getattr(attention, f"{kind}_proj")(normed_BND), attention.head_dim)
    if norm := attention._modules.get(f"{kind}_norm"):
        heads_BNHD = _normed(heads_BNHD, norm)
    rotate = _Rotation.apply if torch.is_grad_enabled() else _rotated
    return rotate(heads_BNHD, *angles).transpose(1, 2)


def _split(projected_BND: Tensor, width: int) -> Tensor:
    return projected_BND.view(*projected_BND.shape[:2], -1, width)


def _angles(cos_BND: Tensor, sin_BND: Tensor) -> list[Tensor]:
    """The rotary cosines and sines. The sines carry stock code's sign on half of each head."""
    signed_BND = sin_BND.clone()
    signed_BND[..., : sin_BND.shape[-1] // 2].neg_()
    return [cos_BND[:, :, None], signed_BND[:, :, None]]


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return heads.roll(heads.shape[-1] // 2, -1).mul_(sin).addcmul_(heads, cos)


class _Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _rotated(heads, cos, sin)

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return _rotated(by_output, cos, -sin), None, None


def _normed(hidden: Tensor, norm: Any) -> Tensor:
    if torch.is_grad_enabled():
        return _Norm.apply(hidden, norm.weight, norm.variance_epsilon)
    return (hidden * _inverse_rms(hidden, norm.variance_epsilon)).mul_(norm.weight)


def _inverse_rms(hidden: Tensor, epsilon: float) -> Tensor:
    length = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
    return length.new_tensor(epsilon).addcmul(length, length, value=1 / hidden.shape[-1]).rsqrt_()


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight_D: Tensor, epsilon: float) -> Tensor:
        scale = _inverse_rms(hidden, epsilon)
        unit = hidden * scale
        ctx.save_for_backward(unit, scale, weight_D)
        return unit * weight_D

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor, Tensor | None, None]:
        unit, scale, weight_D = ctx.saved_tensors
        product = by_output * unit
        by_weight_D = product.flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        along_unit = (product @ weight_D)[..., None]
        by_hidden = torch.mul(by_output, weight_D, out=product)
        by_hidden.addcmul_(unit, along_unit, value=-1 / len(weight_D))
        return by_hidden.mul_(scale), by_weight_D, None
