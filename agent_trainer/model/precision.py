"""Mixed precision. Trained weights are float32; products and frozen weights use `model.dtype`."""

import numpy as np
import torch
from numpy.typing import ArrayLike

# The `logprob_gap` that rounding can explain. Healthy runs in bfloat16 give 0.01 to 0.05.
GAP_TOLERANCE = {"float32": 0.005, "bfloat16": 0.2}


def logprob_gap(differences: ArrayLike, temperature: float) -> float:
    """How far two sets of log-probs of the same tokens are apart, whatever their number.

    It is the mean distance, in which no token counts for more than 1. The largest distance would
    grow with the batch, and rounding sends a few tokens to another expert. A temperature below 1
    magnifies every distance, so that is taken out.
    """
    return float(np.minimum(np.abs(differences) * min(temperature, 1), 1).mean())


def computing_in(dtype: str, device: torch.device) -> torch.autocast:
    """The autocast context for a forward pass. Keep the backward pass outside it.

    With gradients enabled, it caches rounded copies of the weights.
    """
    return torch.autocast(
        device.type, torch.bfloat16, dtype == "bfloat16", cache_enabled=torch.is_grad_enabled()
    )


def round_without_bias(weight: torch.Tensor, dtype: str) -> torch.Tensor:
    """Rounds to `dtype` stochastically, with a fixed seed so that the result repeats.

    Published weights are exact in bfloat16, and an adapter moves most by less than half a step.
    Rounding to the nearest would undo that, and the sampler would run the untrained model.
    """
    if dtype == "float32":
        return weight
    generator = torch.Generator(weight.device).manual_seed(0)
    bits = torch.empty_like(weight, dtype=torch.int32).random_(2**16, generator=generator)
    return bits.add_(weight.view(torch.int32)).bitwise_and_(-(2**16)).view(torch.float32)
