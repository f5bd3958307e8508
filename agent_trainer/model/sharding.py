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
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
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

    def loading_shares(self, model_class: Any) -> Any:
        """A class whose `from_pretrained` reads only this learner's rows of every weight.

        transformers does that for each parameter that is already laid out over a mesh.
        """
        if not self.mesh:
            return model_class

        def build(model: nn.Module, *args: Any, **kwargs: Any) -> None:
            model_class.__init__(model, *args, **kwargs)
            _replace_parameters(model, {p: self._empty_share(p) for p in model.parameters()})

        namespace = {"__init__": build, "__module__": model_class.__module__}
        return type(model_class.__name__, (model_class,), namespace)

    def _empty_share(self, parameter: nn.Parameter) -> nn.Parameter:
        share = distribute_tensor(parameter.detach(), self.mesh, [Shard(0)], src_data_rank=None)
        return nn.Parameter(share, parameter.requires_grad)

    def gather(self, value: T) -> list[T]:
        """Every learner's value, in order."""
        values = [value] * self.count
        if self.mesh:
            distributed.all_gather_object(values, value)
        return values

    def merge(self, part: dict[Any, T]) -> dict[Any, T]:
        return {key: value for other in self.gather(part) for key, value in other.items()}

    def shard(self, network: M, dtype: str) -> M:
        """Shards the network in place, a layer at a time.

        Gradients are summed over the learners and not averaged, since loss weights are global.
        """
        if not self.mesh:
            return network
        # FSDP2 wants whole parameters, so those that were loaded as shares stand aside meanwhile.
        shares = {n: p for n, p in network.named_parameters() if isinstance(p, DTensor)}
        _replace_parameters(network, {p: _empty_like(p) for p in shares.values()})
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
        _replace_parameters(network, {network.get_parameter(n): p for n, p in shares.items()})
        return network


ALONE = Ranks()


def whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def own_share(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def sharded_like(tensor: Tensor, model: Tensor) -> Tensor:
    """This learner's share of a tensor that all have whole, if `model` is sharded."""
    if not isinstance(model, DTensor):
        return tensor
    return distribute_tensor(tensor, model.device_mesh, model.placements, src_data_rank=None)


def skeleton(module: M) -> M:
    """A copy whose weights have no storage. A module cannot be copied once it is sharded."""
    return copy.deepcopy(module, {id(p): _empty_like(p) for p in module.parameters()})


def _empty_like(parameter: nn.Parameter) -> nn.Parameter:
    empty = torch.empty(parameter.shape, dtype=parameter.dtype, device="meta")
    return nn.Parameter(empty, parameter.requires_grad)


def _replace_parameters(network: nn.Module, by_old: dict[nn.Parameter, nn.Parameter]) -> None:
    """Swaps each old parameter for its new one. A parameter that two modules share stays shared."""
    for module in network.modules():
        for name, old in list(module.named_parameters(recurse=False)):
            setattr(module, name, by_old.get(old, old))
