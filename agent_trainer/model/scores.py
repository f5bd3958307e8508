"""How an attention layer turns queries and keys into weights, for what no fused kernel covers.

Shapes: B rows, H query heads, G of them for each key head, Q queries, K keys, D head width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Scoring:
    """How one attention layer turns its scores into weights."""

    scale: float
    window: int | None = None  # A query sees this many positions, its own included.
    cap: float | None = None  # Scores are squashed to within plus and minus this.
    sinks_H: Tensor | None = None  # A further score for each head, whose weight is dropped.

    @property
    def is_plain(self) -> bool:
        """Whether torch's fused kernels can compute it. They support neither caps nor sinks."""
        return self.cap is None and self.sinks_H is None

    def capped(self, scores: Tensor) -> Tensor:
        return scores if self.cap is None else self.cap * torch.tanh(scores / self.cap)

    def softmax(self, scores_BHQK: Tensor) -> Tensor:
        if self.sinks_H is None:
            return scores_BHQK.softmax(-1)
        sinks_BHQ1 = self.sinks_H.float()[:, None, None].expand(*scores_BHQK.shape[:-1], 1)
        return torch.cat([scores_BHQK, sinks_BHQ1], -1).softmax(-1)[..., :-1]


def attend_by_products(
    query_BHQD: Tensor, key: Tensor, value: Tensor, visible_B1QK: Tensor, scoring: Scoring
) -> Tensor:
    """Attention by plain matrix products, as (B, H, Q, D).

    The heads of a group share one product, so no key is repeated.
    """
    rows, heads, queries, _ = query_BHQD.shape

    def grouped(tensor: Tensor) -> Tensor:
        return tensor.reshape(rows, key.shape[1], -1, tensor.shape[-1])

    with torch.autocast(key.device.type, enabled=False):
        scores_BHQK = (grouped(query_BHQD) @ key.mT).view(rows, heads, queries, -1).float()
        scores_BHQK = scoring.capped(scores_BHQK * scoring.scale)
        # Not minus infinity, because a padding token may see no key at all.
        scores_BHQK = scores_BHQK.masked_fill(~visible_B1QK, torch.finfo(torch.float32).min)
        weights_BHQK = scoring.softmax(scores_BHQK).to(value.dtype)
        return (grouped(weights_BHQK) @ value).view(rows, heads, queries, -1)
