"""LoRA through peft. The adapter goes into the model in place, so it keeps its class and layout.

peft is imported inside functions, because full fine-tuning does without it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from agent_trainer.config.schema import LoraConfig
from agent_trainer.model.precision import round_without_bias
from agent_trainer.model.sharding import sharded_like, whole

_NAME = "default"


def add_adapter(model: Any, config: LoraConfig, seed: int) -> None:
    """On every linear layer but the output head. All other weights are frozen."""
    import peft

    settings = peft.LoraConfig(r=config.rank, lora_alpha=config.alpha, target_modules="all-linear")
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects that by itself.
        torch.default_generator.manual_seed(seed)
        peft.inject_adapter_in_model(settings, model, _NAME)
    model.eval()


def has_adapter(model: nn.Module) -> bool:
    return bool(_layers(model))


@contextmanager
def adapter_off(model: nn.Module) -> Iterator[None]:
    layers, trained = _layers(model).values(), [p for p in model.parameters() if p.requires_grad]
    for layer in layers:
        layer.enable_adapters(False)
    for parameter in trained:  # peft froze them, and FSDP2 would remember that.
        parameter.requires_grad_(True)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)


@torch.no_grad()
def absorb_adapter(model: nn.Module) -> None:
    """Move what the adapter has learnt into the frozen weights. The model's outputs stay."""
    for layer in _layers(model).values():
        layer.base_layer.weight.add_(sharded_like(_delta(layer), layer.base_layer.weight))
        layer.lora_B[_NAME].weight.zero_()


@torch.no_grad()
def plain_weights(model: nn.Module, dtype: str = "float32") -> Iterator[tuple[str, Tensor]]:
    """The state of a stock model that computes the same: shards gathered, any adapter merged.

    One tensor at a time, so that a second whole model never exists. `dtype` is the receiver's.
    """
    adapted = {f"{name}.base_layer.weight": layer for name, layer in _layers(model).items()}
    for name, tensor in model.state_dict().items():
        if ".lora_" not in name:
            plain = whole(tensor)
            if name in adapted:
                plain = round_without_bias(plain + _delta(adapted[name]), dtype)
            yield name.replace(".base_layer.", "."), plain


def _delta(layer: Any) -> Tensor:
    delta = whole(layer.lora_B[_NAME].weight) @ whole(layer.lora_A[_NAME].weight)
    return (delta.T if layer.fan_in_fan_out else delta) * layer.scaling[_NAME]


def _layers(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "lora_B")}
