"""LoRA through peft. The adapter goes into the model in place, so it keeps its class and layout.

peft is imported inside functions, because full fine-tuning does without it.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from agent_trainer.schema import LoraConfig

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
    layers = _layers(model).values()
    for layer in layers:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in layers:
            layer.enable_adapters(True)


@torch.no_grad()
def absorb_adapter(model: nn.Module) -> None:
    """Move what the adapter has learnt into the frozen weights. The model's outputs stay."""
    for layer in _layers(model).values():
        layer.base_layer.weight += layer.get_delta_weight(_NAME)
        layer.lora_B[_NAME].weight.zero_()


@torch.no_grad()
def plain_weights(model: nn.Module) -> dict[str, Tensor]:
    """The state of a stock model that computes the same, with any adapter merged in."""
    state = model.state_dict()
    for name, layer in _layers(model).items():
        merged = layer.base_layer.weight + layer.get_delta_weight(_NAME)
        state[f"{name}.base_layer.weight"] = merged.cpu()
    return {k.replace(".base_layer.", "."): v for k, v in state.items() if ".lora_" not in k}


def _layers(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "lora_B")}
