"""A guarded optimizer step, and saving its state."""

import re
from collections import defaultdict
from pathlib import Path

import torch
from torch import nn

from agent_trainer.config.schema import OptimConfig
from agent_trainer.learner import shards
from agent_trainer.learner.muon import Muon
from agent_trainer.model.architecture import layer_matrices
from agent_trainer.model.sharding import whole

_COUNT = "tensor_count"
_EXPERTS_ADAPTER = re.compile(r"\.experts\.(base_layer\.)?lora_")


class Optimizer:
    def __init__(self, network: nn.Module, config: OptimConfig) -> None:
        self._parameters = {n: p for n, p in network.named_parameters() if p.requires_grad}
        self._max_grad_norm = config.max_grad_norm
        inner = layer_matrices(self._parameters.items())
        experts = [p for name, p in self._parameters.items() if p.ndim == 3 and "experts." in name]
        decaying, decay = {*inner, *experts}, config.weight_decay
        rest = [p for p in self._parameters.values() if p not in decaying]
        self._parts = [_adamw(rest, 0.0)] if rest else []
        if experts:  # Their matrices are stacked, and Muon takes only single ones.
            self._parts.append(_adamw(experts, decay))
        self._parts.append(Muon(inner, decay) if config.name == "muon" else _adamw(inner, decay))

    def step(self, lr: float) -> float | None:
        """Clip and apply the gradient and return its norm; None, and no change, if not finite."""
        norm = whole(nn.utils.clip_grad_norm_(self._parameters.values(), self._max_grad_norm))
        finite = bool(norm.isfinite())
        for part in self._parts:
            part.param_groups[0]["lr"] = lr
            if finite:
                part.step()
            part.zero_grad()
        return float(norm) if finite else None

    def discard(self) -> float | None:
        """Drop the gradient and return its norm; None if that is not finite."""
        gradients = [p.grad for p in self._parameters.values() if p.grad is not None]
        norm = whole(nn.utils.get_total_norm(gradients))
        for part in self._parts:
            part.zero_grad()
        return float(norm) if norm.isfinite() else None

    def bytes_to_come(self) -> int:
        """The most memory that the state has yet to take, over all learners.

        That is two moments for each weight that has none so far.
        """
        parameters = self._parameters.values()
        started = {parameter for part in self._parts for parameter in part.state}
        return sum(8 * parameter.numel() for parameter in parameters if parameter not in started)

    def save_weights(self, folder: Path) -> None:
        """Saves the weights that this optimizer trains."""
        shards.save({name: p.detach() for name, p in self._parameters.items()}, folder)

    def load_weights(self, folder: Path) -> None:
        """Loads the weights that this optimizer trains.

        Checkpoint format 1 gave experts no adapter. If theirs is missing, it keeps its first value.
        """
        stored = shards.shapes(folder)
        wanted = (n for n in self._parameters if n in stored or not _EXPERTS_ADAPTER.search(n))
        shards.load({name: self._parameters[name].detach() for name in wanted}, folder)

    def save(self, folder: Path) -> None:
        tensors = {
            f"{name}:{kind}": tensor
            for name, parameter in self._parameters.items()
            for part in self._parts
            for kind, tensor in part.state.get(parameter, {}).items()
        }
        # The count gives even an empty state a file, so that a lost file is noticed.
        shards.save(tensors | {_COUNT: torch.tensor(float(len(tensors)))}, folder)

    def load(self, folder: Path) -> None:
        states: dict[nn.Parameter, dict[str, torch.Tensor]] = defaultdict(dict)
        tensors = {_COUNT: torch.zeros(())}
        for key, shape in sorted(shards.shapes(folder).items()):
            if key != _COUNT:
                name, kind = key.split(":")
                parameter = self._parameters[name]
                empty = torch.zeros_like(parameter) if shape else torch.zeros(())
                states[parameter][kind] = tensors[key] = empty.to(parameter.device)
        shards.load(tensors, folder)
        if tensors[_COUNT] != len(tensors) - 1:
            raise ValueError(f"a shard of {folder.name} is missing")
        for part in self._parts:
            part.state.update({p: states[p] for p in part.param_groups[0]["params"] if p in states})


def _adamw(parameters: list[nn.Parameter], decay: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, betas=(0.9, 0.95), weight_decay=decay, fused=True)
