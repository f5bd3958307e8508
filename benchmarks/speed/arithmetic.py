"""How much arithmetic a step needs at the least, and how fast this machine can do it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from agent_trainer.model.architecture import empty_model, layer_matrices
from agent_trainer.model.loading import load_model_config
from agent_trainer.model.products import use_onednn
from agent_trainer.model.tree import build_tree
from benchmarks.speed.workload import Replies, Workload

_SGEMM_SIZE = 2048


@dataclass(frozen=True)
class Need:
    row_tokens: int  # With one row a turn.
    unique_tokens: int
    flops: float  # One forward pass to sample, and a forward and a backward pass to update.

    @classmethod
    def of(cls, work: Workload, replies: Replies) -> "Need":
        rows = [
            work.prompt(episode, list(map(tuple, own[:turn]))) + tuple(own[turn][:-1])
            for episode, own in enumerate(replies)
            for turn in range(work.turns)
        ]
        tree, shape = build_tree(rows), load_model_config(work.model)
        weights = sum(m.numel() for m in layer_matrices(empty_model(shape).named_parameters()))
        head = shape.hidden_size * shape.vocab_size * len(rows) * work.reply_tokens
        pairs = int((tree.positions + 1).sum())
        attention = 2 * shape.hidden_size * shape.num_hidden_layers * pairs
        products = weights * len(tree.ids) + head + attention
        return cls(sum(map(len, rows)), len(tree.ids), 4 * 2.0 * products)


def sgemm(workload: Workload) -> dict[str, Any]:
    """FLOP/s in large float32 products, the best of ten, by stock torch and by our kernel."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layer = torch.nn.Linear(_SGEMM_SIZE, _SGEMM_SIZE, bias=False, device=device)
    stock = _rate(lambda: layer(layer.weight))
    use_onednn(layer)
    return {"stock": stock, "ours": _rate(lambda: layer(layer.weight))}


@torch.no_grad()
def _rate(multiply: Callable[[], torch.Tensor]) -> float:
    seconds = []
    for _ in range(10):
        started = time.perf_counter()
        multiply()[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * _SGEMM_SIZE**3 / min(seconds)
