"""Trained weights are always float32. `model.dtype` is what their products are computed in."""

import torch

# The gap between the sampler's and the learner's log-probs that rounding can explain.
LOGPROB_TOLERANCE = {"float32": 0.01, "bfloat16": 1.0}


def computing_in(dtype: str, device: torch.device) -> torch.autocast:
    """For forward passes only: it keeps rounded copies of the weights until it is left."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == "bfloat16")


def round_weights(model: torch.nn.Module, dtype: str) -> None:
    """For a model that only samples. Buffers stay float32: rotary frequencies need that."""
    for parameter in model.parameters():
        parameter.data = parameter.data.to(getattr(torch, dtype))


def round_without_bias(weight: torch.Tensor, dtype: str) -> torch.Tensor:
    """Up or down at random, by how near each is, but the same way every time.

    Published weights are exact in bfloat16, and an adapter moves most by less than half a step.
    Rounding to the nearest would undo that, and the sampler would play the untrained model.
    """
    if dtype == "float32":
        return weight
    generator = torch.Generator(weight.device).manual_seed(0)
    bits = torch.empty_like(weight, dtype=torch.int32).random_(2**16, generator=generator)
    return bits.add_(weight.view(torch.int32)).bitwise_and_(-(2**16)).view(torch.float32)
