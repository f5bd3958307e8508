"""Muon (Jordan et al., 2024): momentum, orthogonalised.

torch's own Muon always iterates in bfloat16, which most laptop CPUs only emulate, and takes one
matrix at a time. This one stays in float32 and takes all matrices of a shape at once.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_ADAM_LIKE_RMS = 0.2  # Scales the update so that one learning rate suits Muon and AdamW.


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: list[nn.Parameter], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            updates = _orthogonalise(torch.stack([self._direction(m) for m in matrices]))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update, alpha=group["lr"] * _ADAM_LIKE_RMS * max(shape) ** 0.5)

    def _direction(self, matrix: Any) -> Tensor:
        state = self.state[matrix]
        if not state:
            state["momentum"] = torch.zeros_like(matrix)
        return matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalise(stack: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    if stack.shape[1] > stack.shape[2]:
        return _orthogonalise(stack.mT).mT
    stack = stack / stack.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = stack @ stack.mT
        stack = stack.baddbmm(
            gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), stack, beta=3.4445
        )
    return stack
