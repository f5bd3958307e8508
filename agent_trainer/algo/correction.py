"""Importance weights, for replies that were sampled under other weights than the learner's.

A token's gap is log p(learner, before the step) - log p(sampler).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agent_trainer.config.schema import CorrectionConfig

_MAX_EXPONENT = 20.0
_METRICS = ("kl", "k3", "max_gap", "masked_share", "vetoed_share", "effective_share")


@dataclass(frozen=True)
class Correction:
    """One reply's gaps and importance weights, and which of its tokens stay in the loss."""

    gaps: np.ndarray
    weights: np.ndarray
    inside: np.ndarray  # False for the tokens that the mask removes.
    vetoed: bool

    @property
    def kept(self) -> np.ndarray:
        return self.inside & (not self.vetoed)


def correct(gaps: np.ndarray, config: CorrectionConfig) -> Correction:
    gaps = gaps.astype(np.float64)
    weights, inside = np.ones_like(gaps), np.ones_like(gaps, bool)
    if config.level != "none":
        shared = gaps.mean() if config.level == "geometric" else gaps.sum()
        raw = _exp(gaps if config.level == "token" else np.full_like(gaps, shared))
        weights = raw.clip(*config.bounds)
        if config.mode == "mask":
            inside = weights == raw
    vetoed = config.veto is not None and (_exp(gaps).clip(*config.veto) != _exp(gaps)).any()
    return Correction(gaps, weights, inside, bool(vetoed))


def mismatch_metrics(corrections: Sequence[Correction]) -> dict[str, float | None]:
    names = [f"mismatch/{name}" for name in _METRICS]
    if not corrections:
        return dict.fromkeys(names)
    gaps = np.concatenate([c.gaps for c in corrections])
    weights = np.concatenate([c.weights[c.kept] for c in corrections])
    values = (
        -gaps.mean(),
        (_exp(gaps) - gaps.clip(-_MAX_EXPONENT, _MAX_EXPONENT) - 1).mean(),
        np.abs(gaps).max(),
        1 - np.concatenate([c.inside for c in corrections]).mean(),
        np.mean([c.vetoed for c in corrections]),
        weights.mean() ** 2 / (weights**2).mean() if len(weights) else np.nan,
    )
    return {n: float(v) if np.isfinite(v) else None for n, v in zip(names, values, strict=True)}


def _exp(exponents: np.ndarray) -> np.ndarray:
    return np.exp(exponents.clip(-_MAX_EXPONENT, _MAX_EXPONENT))
