"""What an update measured."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from agent_trainer.model.sharding import Ranks

Metrics = dict[str, float | None]


@dataclass
class UpdateResult:
    metrics: Metrics = field(default_factory=dict)
    kl: dict[tuple[str, int], float] = field(default_factory=dict)  # Each sample's mean KL.
    computed_tokens: int = 0  # In the policy's forward and backward passes, over all epochs.
    flops: int = 0  # The arithmetic that those passes need.


class Tally:
    """Collects values by name from micro-batches.

    A mean or a maximum is None if there are no values, or if one is not finite.
    """

    def __init__(self) -> None:
        self._values: dict[str, list[Tensor]] = defaultdict(list)

    def add(self, name: str, values: Tensor | float) -> None:
        self._values[name].append(torch.as_tensor(values).detach().cpu().double().flatten())

    @property
    def names(self) -> list[str]:
        return sorted(self._values)

    def across(self, ranks: Ranks) -> "Tally":
        """A tally of all learners' values together."""
        total = Tally()
        for part in ranks.gather({name: self.values(name) for name in self._values}):
            for name, values in part.items():
                total.add(name, values)
        return total

    def mean(self, name: str) -> float | None:
        values = self.values(name)
        return float(values.mean()) if len(values) and values.isfinite().all() else None

    def max(self, name: str) -> float | None:
        values = self.values(name)
        return float(values.max()) if len(values) and values.isfinite().all() else None

    def count(self, name: str) -> int:
        return int(self.values(name).sum())

    def values(self, name: str) -> Tensor:
        return torch.cat([torch.empty(0), *self._values[name]])
