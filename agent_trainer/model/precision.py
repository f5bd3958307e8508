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
