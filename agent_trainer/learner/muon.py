"""Muon (Jordan et al., 2024): momentum, orthogonalised.

torch's own Muon always iterates in bfloat16, which most laptop CPUs only emulate, and takes one
matrix at a time. This one stays in float32 and takes many matrices of a shape at once.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from agent_trainer.model.sharding import sharded_like, whole

_MOMENTUM = 0.9
_ELEMENTS_AT_ONCE = 2**26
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
            size = max(1, _ELEMENTS_AT_ONCE // shape.numel())
            for start in range(0, len(matrices), size):
                self._update(matrices[start : start + size], group["lr"], group["weight_decay"])

    def _update(self, matrices: list[Tensor], lr: float, decay: float) -> None:
        updates = _orthogonalise(torch.stack([whole(self._direction(m)) for m in matrices]))
        for matrix, update in zip(matrices, updates, strict=True):
            rate = lr * _ADAM_LIKE_RMS * max(matrix.shape) ** 0.5
            matrix.mul_(1 - lr * decay).sub_(sharded_like(update, matrix), alpha=rate)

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
