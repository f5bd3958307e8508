"""Per-token losses, and the weights that add them up."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from agent_trainer.trajectory import Sample

_MAX_LOG_RATIO = 20.0


def clipped_surrogate(
    logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, clip_low: float, clip_high: float
) -> tuple[Tensor, Tensor]:
    """PPO's loss, and where the clip holds it."""
    ratio = (logprobs - old_logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    free, clipped = ratio * advantages, ratio.clamp(1 - clip_low, 1 + clip_high) * advantages
    return -torch.minimum(free, clipped), clipped < free


def k3(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """An estimate of KL(policy, reference) that is never negative."""
    log_ratio = (reference_logprobs - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return log_ratio.expm1() - log_ratio


def token_weights(samples: Sequence[Sample], aggregation: str, fixed_tokens: int) -> list[float]:
    """What each token of each sample counts for in one optimizer step.

    The weights are fixed before the step is split, so no split can change the gradient.
    """
    tokens: Counter[str] = Counter()
    for sample in samples:
        tokens[sample.episode_id] += len(sample.reply_ids)
    episodes = sum(count > 0 for count in tokens.values())
    total = tokens.total()

    def denominator(sample: Sample) -> int:
        if aggregation == "token_mean":
            return total
        return episodes * (fixed_tokens if aggregation == "constant" else tokens[sample.episode_id])

    return [1 / denominator(sample) if sample.reply_ids else 0.0 for sample in samples]
