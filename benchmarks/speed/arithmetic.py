"""How much arithmetic a step needs at the least, and how fast this machine can do it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from agent_trainer.model.architecture import empty_model
from agent_trainer.model.arithmetic import ActiveWeights
from agent_trainer.model.loading import load_model_config
from agent_trainer.model.products import use_fastest_products
from agent_trainer.model.tree import build_tree
from benchmarks.speed.workload import Played, Workload

_SGEMM_SIZE = 2048


@dataclass(frozen=True)
class Need:
    row_tokens: int  # With one row a turn.
    unique_tokens: int
    reply_tokens: int
    forward_flops: float

    @classmethod
    def of(cls, work: Workload, played: Played) -> "Need":
        turns = [turn for episode in played for turn in episode]
        rows = [(*prompt, *reply[:-1]) for prompt, reply in turns]
        tree, shape = build_tree(rows), load_model_config(work.model)
        predicting = {
            node
            for path, (prompt, _) in zip(tree.paths, turns, strict=True)
            for node in path[len(prompt) - 1 :]
        }
        weights = ActiveWeights.of(empty_model(shape)).forward_flops(len(tree.ids), len(predicting))
        keys = tree.positions + 1  # The last layer needs only the queries that predict.
        pairs = (shape.num_hidden_layers - 1) * keys.sum() + keys[list(predicting)].sum()
        attention = 4 * shape.hidden_size * int(pairs)
        replies = sum(len(reply) for _, reply in turns)
        return cls(sum(map(len, rows)), len(tree.ids), replies, weights + attention)

    @property
    def update_flops(self) -> float:
        """A forward pass, and a backward pass of twice that. Nothing is computed again."""
        return 3 * self.forward_flops

    @property
    def flops(self) -> float:
        """With one more forward pass, to sample."""
        return self.forward_flops + self.update_flops


def sgemm(workload: Workload) -> dict[str, Any]:
    """FLOP/s in large float32 products, the best of ten, by stock torch and by our kernel."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = torch.nn.Linear(_SGEMM_SIZE, _SGEMM_SIZE, bias=False, device=device)
    stock = _rate(lambda: layer(layer.weight))
    use_fastest_products(layer)
    return {"stock": stock, "ours": _rate(lambda: layer(layer.weight))}


@torch.no_grad()
def _rate(multiply: Callable[[], torch.Tensor]) -> float:
    seconds = []
    for _ in range(10):
        started = time.perf_counter()
        multiply()[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * _SGEMM_SIZE**3 / min(seconds)
