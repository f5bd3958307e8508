"""FSDP2: each learner holds a share of the rows of every weight.

Anything that touches a sharded weight is a collective call, so all learners must run the same
code in the same order, even one that has no data.
"""

import copy
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.modeling_layers import GradientCheckpointingLayer

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Ranks:
    """This process among the learners. By default it is the only one, and nothing is sharded."""

    index: int = 0
    count: int = 1
    mesh: Any = None

    @classmethod
    def join(cls, store: distributed.Store, index: int, count: int, device: str) -> "Ranks":
        backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=index, world_size=count)
        return cls(index, count, distributed.init_device_mesh(device, (count,)))

    def loading_device(self, device: torch.device) -> torch.device:
        """Sharding moves a model over a layer at a time, so it need never fit on one device."""
        return torch.device("cpu") if self.mesh else device

    def gather(self, value: T) -> list[T]:
        """Every learner's value, in order."""
        values = [value] * self.count
        if self.mesh:
            distributed.all_gather_object(values, value)
        return values

    def merge(self, part: dict[Any, T]) -> dict[Any, T]:
        return {key: value for other in self.gather(part) for key, value in other.items()}

    def shard(self, network: M, dtype: str) -> M:
        """In place, a layer at a time. Gradients are summed, since loss weights are global."""
        if not self.mesh:
            return network
        layers = [m for m in network.modules() if isinstance(m, GradientCheckpointingLayer)]
        modules: list[nn.Module] = [*reversed(layers), network]
        # Gathering in `dtype` halves the traffic, and autocast then keeps no whole copy.
        precision = MixedPrecisionPolicy(getattr(torch, dtype), torch.float32, None, False)
        for module in modules:
            # A root left gathered by a pass with no backward would miss the next optimizer step.
            unit = fully_shard(
                module, mesh=self.mesh, mp_policy=precision, reshard_after_forward=True
            )
            unit.set_gradient_divide_factor(1.0)
            unit.set_force_sum_reduction_for_comms(True)
        return network


ALONE = Ranks()


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def sharded_like(tensor: Tensor, model: Tensor) -> Tensor:
    """This learner's share of a tensor that all have whole, if `model` is sharded."""
    if not isinstance(model, DTensor):
        return tensor
    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)


def skeleton(module: M) -> M:
    """A copy whose weights have no storage. A module cannot be copied once it is sharded."""
    empty = {
        id(p): nn.Parameter(torch.empty_like(p, device="meta"), p.requires_grad)
        for p in module.parameters()
    }
    return copy.deepcopy(module, empty)
