"""Large float32 linear layers on x86 processors, each by the fastest kernel for its shape.

torch sends float32 products to MKL, which runs at under half of oneDNN's rate on recent AMD
processors. On Intel's it is faster than oneDNN, but a few dozen rows take half the time with the
weight as the left factor. The choice depends on the maker and on shapes, and is never timed, so
that runs stay repeatable.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MIN_WIDTH = 128  # Below this, the call costs more than it saves.
_FEW_ROWS = 64
_LARGE_WEIGHT = 2**19
_ROWS_TO_TURN = range(10, 57)  # Row counts for which Intel's processors swap the factors.
_AVAILABLE = torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
# The GPU check also runs under a torch that is too old to say.
_PROCESSOR = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_IS_INTEL = "Intel" in _PROCESSOR.get("cpu_name", "")
# With AVX2 alone oneDNN is faster only for a few rows by a large matrix, as in sampling.
_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"


def use_fastest_products(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and _suits(module.weight):
            module.__class__ = _Linear


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` by the fastest kernel, which is torch's own where nothing beats it."""
    plain = _suits(weight) and input.ndim > 1 and input.numel() > 0  # An expert may get no token.
    plain = plain and input.dtype == weight.dtype == torch.float32
    if _IS_INTEL:
        plain = plain and not torch.is_grad_enabled() and input.shape[:-1].numel() in _ROWS_TO_TURN
    elif not _WIDE_VECTORS:
        is_large = weight.numel() >= _LARGE_WEIGHT and not torch.is_grad_enabled()
        plain = plain and is_large and input.shape[:-1].numel() <= _FEW_ROWS
    if not plain or torch.is_autocast_enabled("cpu") or not torch.backends.mkldnn.enabled:
        return functional.linear(input, weight, bias)
    multiply = _Product.apply if torch.is_grad_enabled() else _product
    output = multiply(input.flatten(0, -2), weight).view(*input.shape[:-1], -1)
    return output if bias is None else output + bias


def _suits(weight: Tensor) -> bool:
    return _AVAILABLE and weight.is_cpu and min(weight.shape) >= _MIN_WIDTH


def _product(left_MK: Tensor, right_NK: Tensor) -> Tensor:
    """left @ right.T"""
    if _IS_INTEL:
        return (right_NK @ left_MK.T).T.contiguous()
    if len(left_MK) <= _FEW_ROWS < len(right_NK):  # oneDNN repacks the right one in every call.
        return _product(right_NK, left_MK).T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left_MK, right_NK, None, "none", [], "")


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input_MK: Tensor, weight_NK: Tensor) -> Tensor:
        ctx.save_for_backward(input_MK if ctx.needs_input_grad[1] else None, weight_NK)
        return _product(input_MK, weight_NK)

    @staticmethod
    def backward(ctx: Any, grad_MN: Tensor) -> tuple[Tensor | None, Tensor | None]:
        input_MK, weight_NK = ctx.saved_tensors
        return (
            _product(grad_MN, weight_NK.T) if ctx.needs_input_grad[0] else None,
            None if input_MK is None else _product(grad_MN.T, input_MK.T),
        )
