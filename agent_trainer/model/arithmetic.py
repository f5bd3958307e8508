"""How much arithmetic a model's passes need, and how fast a device can do it."""

import re
import time
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from agent_trainer.model.architecture import layer_matrices
from agent_trainer.model.experts import experts_of, matrix_names
from agent_trainer.model.precision import computing_in
from agent_trainer.model.products import linear

_WIDTHS = (256, 512, 1024, 2048, 4096, 8192)
_LONG_ENOUGH_SECONDS = 0.01


@dataclass(frozen=True)
class ActiveWeights:
    """How many weights one token is multiplied by."""

    for_every_token: float
    for_predictions: int  # The head, and what the last layer has beside keys and values.

    @classmethod
    def of(cls, model: Any) -> "ActiveWeights":
        matrices = layer_matrices((n, p) for n, p in model.named_parameters() if "lora_" not in n)
        one_expert_each = sum(
            getattr(experts, name).shape[1:].numel()
            for experts in experts_of(model).values()
            for name in matrix_names(experts)
        )
        dense = sum(matrix.numel() for matrix in matrices)
        chosen = experts_per_token(model.config) * one_expert_each
        last = model.config.num_hidden_layers - 1
        late_names = re.compile(rf"\.{last}\.\w+\.(q|o|gate|up|down)_proj\.(base_layer\.)?weight")
        late = sum(p.numel() for n, p in model.named_parameters() if late_names.search(n))
        return cls(dense + chosen - late, late + model.get_output_embeddings().weight.numel())

    def forward_flops(self, tokens: int, predictions: int) -> float:
        """The FLOPs of a forward pass, without attention's own products."""
        return 2 * (self.for_every_token * tokens + self.for_predictions * predictions)


def experts_per_token(architecture: Any) -> int:
    names = ("num_experts_per_tok", "top_k_experts")
    return next(filter(None, (getattr(architecture, name, 0) for name in names)), 1)


@cache
@torch.no_grad()
def peak_flops(device: torch.device, dtype: str) -> float:
    """The measured rate of a large matrix product here. The maker's figure is somewhat higher."""
    best = 0.0
    for width in _WIDTHS:
        matrix = torch.linspace(-1, 1, width**2, device=device).view(width, width)
        matrix = matrix.to(getattr(torch, dtype))
        seconds = min(_product_seconds(matrix, dtype) for _ in range(4))
        best = max(best, 2 * width**3 / seconds)
        if seconds > _LONG_ENOUGH_SECONDS:
            break
    return best


def _product_seconds(matrix: torch.Tensor, dtype: str) -> float:
    started = time.perf_counter()
    with computing_in(dtype, matrix.device):
        linear(matrix, matrix)[0, 0].item()  # Reading a value waits for a GPU.
    return time.perf_counter() - started
