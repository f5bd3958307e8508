"""LoRA through peft. The adapter goes into the model in place, so it keeps its class and layout.

peft is imported inside functions, because full fine-tuning does without it.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from agent_trainer.config.schema import LoraConfig
from agent_trainer.model.experts import adapter_factors, experts_of, matrix_names, run_experts
from agent_trainer.model.sharding import own_share, whole

_NAME = "default"
# Their fused kernels would bypass an adapter on `out_proj`, so peft refuses one.
_MAMBA_MODELS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


def add_adapter(model: Any, config: LoraConfig, seed: int) -> None:
    """Adds LoRA to every expert and to the linear layers that can take it, and freezes all else."""
    import peft

    linear = [name for name, module in model.named_modules() if _is_adapted(model, name, module)]
    experts = [f"{name}.{m}" for name, one in experts_of(model).items() for m in matrix_names(one)]
    settings = peft.LoraConfig(
        r=config.rank,
        lora_alpha=config.alpha,
        target_modules=linear,
        target_parameters=experts or None,
        task_type="CAUSAL_LM",
    )
    inject(model, settings, seed)


def _is_adapted(model: Any, name: str, module: nn.Module) -> bool:
    return (
        isinstance(module, nn.Linear | Conv1D)
        and module is not model.get_output_embeddings()
        and not type(module).__name__.endswith("Router")
        and not (name.endswith(".out_proj") and model.config.model_type in _MAMBA_MODELS)
    )


def inject(model: Any, settings: Any, seed: int = 0) -> None:
    """Adds the float32 adapter that a `peft.LoraConfig` describes."""
    import peft

    model.adapter_settings = settings.to_dict()  # Copied first, since peft rewrites them.
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects that by itself.
        torch.default_generator.manual_seed(seed)
        peft.inject_adapter_in_model(settings, model, _NAME)
    for parameter in adapter_weights(model).values():
        parameter.data = parameter.data.float()
    for layer in _layers(model).values():
        layer.cast_input_dtype_enabled = False  # It would keep a float32 copy of every input.
    for name, experts in experts_of(model).items():
        wrapper = name.partition(".base_layer")[0]  # peft nests one for each matrix.
        own = [layer for n, layer in _layers(model).items() if f"{n}.".startswith(f"{wrapper}.")]
        if own:
            adapters = {layer.parameter_name: layer for layer in own}
            own[0].forward = partial(run_experts, experts, adapters)
    model.eval()


def has_adapter(model: nn.Module) -> bool:
    return bool(_layers(model))


def adapter_weights(model: nn.Module) -> dict[str, nn.Parameter]:
    """The adapter's parameters, by the names that they have in peft's files."""
    return {
        "base_model.model." + name.replace(f".{_NAME}.", "."): parameter
        for name, parameter in model.named_parameters()
        if ".lora_" in name
    }


def frozen_copy(model: nn.Module) -> Callable[[], Any]:
    """Copies the adapter. Returns a function whose context manager swaps that copy back in."""
    return partial(_swapped, model, [tensor.clone() for tensor in _own_shares(model)])


@contextmanager
def _swapped(model: nn.Module, stand_ins: list[Tensor]) -> Iterator[None]:
    live = _own_shares(model)
    kept = [tensor.clone() for tensor in live]
    torch._foreach_copy_(live, stand_ins)
    try:
        yield
    finally:
        torch._foreach_copy_(live, kept)


def _own_shares(model: nn.Module) -> list[Tensor]:
    return [own_share(parameter.detach()) for parameter in adapter_weights(model).values()]


def base_weights(model: nn.Module) -> Iterator[tuple[str, Tensor, Callable[[], Tensor] | None]]:
    """Yields each base weight's stock name, its tensor, and a function for the adapter's delta.

    The function is None for a weight that the adapter does not change.
    """
    deltas = {}
    for name, layer in _layers(model).items():
        own = getattr(layer, "parameter_name", "weight")
        deltas[f"{name.replace('.base_layer', '')}.{own}"] = partial(_delta, layer)
    for name, tensor in model.state_dict().items():
        if ".lora_" not in name:
            plain = name.replace(".base_layer", "")
            yield plain, tensor, deltas.get(plain)


@torch.no_grad()
def _delta(layer: Any) -> Tensor:
    if getattr(layer, "num_experts", 1) > 1:
        down_ERI, up_EOR, scale = adapter_factors(layer, whole)
        delta_EOI = up_EOR @ down_ERI * scale
        return delta_EOI.mT if layer.get_base_layer().is_transposed else delta_EOI
    delta = whole(layer.lora_B[_NAME].weight) @ whole(layer.lora_A[_NAME].weight)
    return (delta.T if layer.fan_in_fan_out else delta) * layer.scaling[_NAME]


def _layers(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "lora_B")}
