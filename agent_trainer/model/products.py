"""Large float32 linear layers on x86 processors, through oneDNN.

torch sends float32 products to MKL, which runs at under half of oneDNN's rate on recent AMD
processors. The choice depends on shapes alone and is never timed, so that runs stay repeatable.
"""

from typing import Any

import torch
from torch import Tensor, nn

_MIN_WIDTH = 128  # Below this, the call costs more than it saves.
_FEW_ROWS = 64


def use_onednn(model: nn.Module) -> None:
    if torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for module in model.modules():
            if type(module) is nn.Linear and min(module.weight.shape) >= _MIN_WIDTH:
                module.__class__ = _Linear


def product(left_MK: Tensor, right_NK: Tensor) -> Tensor:
    """left @ right.T"""
    if len(left_MK) <= _FEW_ROWS < len(right_NK):  # oneDNN repacks the right one in every call.
        return product(right_NK, left_MK).T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left_MK, right_NK, None, "none", [], "")


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        plain = input.is_cpu and input.dtype == torch.float32 and input.numel()
        if not plain or torch.is_autocast_enabled("cpu") or not torch.backends.mkldnn.enabled:
            return super().forward(input)
        multiply = _Product.apply if torch.is_grad_enabled() else product
        output = multiply(input.flatten(0, -2), self.weight).view(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input_MK: Tensor, weight_NK: Tensor) -> Tensor:
        ctx.save_for_backward(input_MK if ctx.needs_input_grad[1] else None, weight_NK)
        return product(input_MK, weight_NK)

    @staticmethod
    def backward(ctx: Any, grad_MN: Tensor) -> tuple[Tensor | None, Tensor | None]:
        input_MK, weight_NK = ctx.saved_tensors
        return (
            product(grad_MN, weight_NK.T) if ctx.needs_input_grad[0] else None,
            None if input_MK is None else product(grad_MN.T, input_MK.T),
        )
