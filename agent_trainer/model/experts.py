"""Mixtures of experts: their products with an adapter or under autocast, and their routing.

Shapes: N tokens, K experts for each token, E experts, I inputs, O outputs, R the adapter's rank.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_RANK_MULTIPLE = 8  # `grouped_mm` wants rows of a multiple of 16 bytes.


def experts_of(model: nn.Module) -> dict[str, Any]:
    """The modules that follow transformers' interface for experts, by name."""
    return {name: m for name, m in model.named_modules() if hasattr(m, "_apply_gate")}


def matrix_names(experts: Any) -> tuple[str, str]:
    return "gate_up_proj" if experts.has_gate else "up_proj", "down_proj"


def follow_autocast(model: nn.Module) -> None:
    """Makes the experts follow autocast. transformers multiplies in the experts' own dtype."""
    for experts in experts_of(model).values():
        experts.forward = partial(run_experts, experts, {})


def run_experts(
    experts: Any,
    adapters: Mapping[str, Any],
    hidden_ND: Tensor,
    chosen_NK: Tensor,
    shares_NK: Tensor,
) -> Tensor:
    """transformers' forward pass of the experts, with adapters.

    `adapters` are peft's layers, by the matrix that each adapts. peft would add an adapter to the
    weights before the product, which bfloat16 rounds away, and which copies all the experts. Here
    an adapter takes two thin products of its own.
    """
    device = hidden_ND.device.type
    autocast = torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if autocast else hidden_ND.dtype
    chosen, order = chosen_NK.flatten().sort(stable=True)
    every = torch.arange(experts.num_experts, device=chosen.device)
    ends_E = torch.searchsorted(chosen, every, right=True, out_int32=True)

    def times(inputs: Tensor, matrices_EIO: Tensor) -> Tensor:
        return functional.grouped_mm(inputs.to(dtype), matrices_EIO.to(dtype), offs=ends_E)

    def project(inputs: Tensor, name: str) -> Tensor:
        matrices = getattr(experts, name)
        outputs = times(inputs, matrices if experts.is_transposed else matrices.mT)
        if name in adapters:
            down_ERI, up_EOR, scale = adapter_factors(adapters[name])
            spare = -down_ERI.shape[1] % _RANK_MULTIPLE
            down_ERI = functional.pad(down_ERI, (0, 0, 0, spare)).contiguous()
            up_EOR = functional.pad(up_EOR, (0, spare)).contiguous()
            outputs = outputs + times(times(inputs, down_ERI.mT), up_EOR.mT) * scale
        return outputs + getattr(experts, f"{name}_bias")[chosen] if experts.has_bias else outputs

    up, down = matrix_names(experts)
    inner = project(hidden_ND[order // chosen_NK.shape[1]], up)
    inner = experts._apply_gate(inner) if experts.has_gate else experts.act_fn(inner)
    outputs_NKD = project(inner, down)[order.argsort()].unflatten(0, chosen_NK.shape)
    return (outputs_NKD * shares_NK[..., None]).sum(1).to(hidden_ND.dtype)


def adapter_factors(
    layer: Any, read: Callable[[Tensor], Tensor] = lambda weight: weight
) -> tuple[Tensor, Tensor, float]:
    """Each expert's two factors, (E, R, I) and (E, O, R), out of peft's two flat matrices."""
    [name] = layer.lora_A
    down, up = read(layer.lora_A[name].weight), read(layer.lora_B[name].weight)
    count = layer.num_experts
    up_EOR = up.unflatten(1, (-1, count)).permute(2, 0, 1)
    return down.unflatten(0, (count, -1)), up_EOR, layer.scaling[name]


@contextmanager
def counting_routes(
    model: nn.Module, loads: dict[str, Tensor], places: Tensor | None
) -> Iterator[None]:
    """Within the block, adds the number of tokens that each expert gets to `loads`, by layer.

    If `places` is given, only the tokens at those flat positions count.
    """

    def count(name: str, experts: int, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        chosen_NK = arguments[1] if places is None else arguments[1][places]
        loads[name] = loads.get(name, 0) + chosen_NK.flatten().bincount(minlength=experts)

    hooks = [
        # An adapter's wrapper is called in the place of its experts.
        model.get_submodule(name.partition(".base_layer")[0]).register_forward_pre_hook(
            partial(count, name, experts.num_experts)
        )
        for name, experts in experts_of(model).items()
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def routing_metrics(loads_by_rank: list[dict[str, Tensor]]) -> dict[str, float | None]:
    """How evenly the tokens were spread over the experts. Empty if none were counted."""
    counted = [torch.stack(list(loads.values())) for loads in loads_by_rank if loads]
    if not counted:
        return {}
    loads_LE = torch.stack(counted).sum(0).double()
    return {
        "moe/max_load": float((loads_LE.amax(1) / loads_LE.mean(1)).mean()),
        "moe/unused_share": float((loads_LE == 0).double().mean()),
    }
