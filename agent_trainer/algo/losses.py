"""Per-token losses, and the weights that add them up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from agent_trainer.schema import AlgoConfig

T = TypeVar("T")

_MAX_LOG_RATIO = 20.0
_MAX_TEACHER_GAP = 10.0


def surrogate(
    config: AlgoConfig, logprobs: Tensor, old: Tensor, advantages: Tensor, lengths: list[int]
) -> tuple[Tensor, Tensor | None]:
    """Each token's loss, and where a clip holds it. `lengths` cuts the tokens into replies."""
    if config.surrogate == "sapo":
        return sapo(logprobs, old, advantages, *config.sapo_tau), None
    if config.surrogate == "cispo":
        return cispo(logprobs, old, advantages, config.clip_high)
    if config.surrogate == "gspo":
        old = gspo_baseline(logprobs, old, lengths)
    return clipped_surrogate(logprobs, old, advantages, config.clip_low, config.clip_high)


def clipped_surrogate(
    logprobs: Tensor, old: Tensor, advantages: Tensor, clip_low: float, clip_high: float
) -> tuple[Tensor, Tensor]:
    ratio = _ratio(logprobs, old)
    free, clipped = ratio * advantages, ratio.clamp(1 - clip_low, 1 + clip_high) * advantages
    return -torch.minimum(free, clipped), clipped < free


def gspo_baseline(logprobs: Tensor, old: Tensor, lengths: list[int]) -> Tensor:
    """In place of `old`, it gives each token its reply's mean log-ratio, but its own gradient."""
    means = [part.mean().expand_as(part) for part in (logprobs - old).detach().split(lengths)]
    return logprobs.detach() - torch.cat(means) if means else old


def cispo(
    logprobs: Tensor, old: Tensor, advantages: Tensor, clip_high: float
) -> tuple[Tensor, Tensor]:
    """The clip caps a token's weight, and does not take its gradient away."""
    ratio = _ratio(logprobs, old).detach()
    return -ratio.clamp(max=1 + clip_high) * advantages * logprobs, ratio > 1 + clip_high


def sapo(
    logprobs: Tensor, old: Tensor, advantages: Tensor, tau_positive: float, tau_negative: float
) -> Tensor:
    """A smooth gate in place of the clip."""
    tau = torch.where(advantages > 0, tau_positive, tau_negative)
    return -4 / tau * torch.sigmoid(tau * (_ratio(logprobs, old) - 1)) * advantages


def self_distillation(logprobs: Tensor, teacher_logprobs: Tensor) -> Tensor:
    return k3(logprobs, teacher_logprobs, _MAX_TEACHER_GAP)


def _ratio(logprobs: Tensor, old: Tensor) -> Tensor:
    return (logprobs - old).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()


def k3(logprobs: Tensor, reference_logprobs: Tensor, most: float = _MAX_LOG_RATIO) -> Tensor:
    """An estimate of KL(policy, reference) that is never negative."""
    log_ratio = (reference_logprobs - logprobs).clamp(-most, most)
    return log_ratio.expm1() - log_ratio


def token_weights(
    counts: Mapping[tuple[str, int], int], aggregation: str, fixed_tokens: int
) -> dict[tuple[str, int], float]:
    """What each token counts for in one optimizer step, given those trained by (episode, turn).

    The weights are fixed before the step is split, so no split can change the gradient.
    """
    tokens: Counter[str] = Counter()
    for (episode, _), count in counts.items():
        tokens[episode] += count
    episodes = sum(count > 0 for count in tokens.values())
    total = tokens.total()

    def denominator(episode: str) -> int:
        if aggregation == "token_mean":
            return total
        return episodes * (fixed_tokens if aggregation == "constant" else tokens[episode])

    return {key: 1 / denominator(key[0]) if count else 0.0 for key, count in counts.items()}


def micro_token_weights(micro_batches: Sequence[Mapping[T, int]]) -> dict[T, float]:
    """For the mean of the micro-batches' token means, given each one's reply lengths by sample."""
    filled = [lengths for lengths in micro_batches if lengths]
    return {key: 1 / sum(lengths.values()) / len(filled) for lengths in filled for key in lengths}
