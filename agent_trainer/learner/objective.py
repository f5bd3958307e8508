"""The policy's per-token loss during one RL step."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agent_trainer.algo.correction import Correction, correct, mismatch_metrics
from agent_trainer.algo.loss_hook import Loss, LossInputs, checked_losses, needs_of
from agent_trainer.algo.losses import k3
from agent_trainer.config.schema import AlgoConfig, CorrectionConfig
from agent_trainer.learner.networks import PolicyNetwork, Scorer
from agent_trainer.learner.packing import MicroBatch
from agent_trainer.learner.stats import Metrics, Tally
from agent_trainer.model.experts import counting_routes
from agent_trainer.model.precision import logprob_gap
from agent_trainer.model.sharding import Ranks
from agent_trainer.trajectory import Sample

Key = tuple[str, int]

SAMPLER_TOLERANCE = 1e-3  # In float32, sampler and learner log-probs differ by rounding alone.


def per_token(batch: MicroBatch, by_sample: Sequence[Any]) -> Tensor:
    values = np.concatenate([[], *by_sample])
    return torch.tensor(values, dtype=torch.float32, device=batch.ids_BN.device)


class Objective:
    """Computes one step's losses. It caches each sample's old and reference log-probs."""

    def __init__(
        self,
        policy: PolicyNetwork,
        reference: Scorer | None,
        loss: Loss,
        algo: AlgoConfig,
        correction: CorrectionConfig,
        temperature: float,
        tally: Tally,
        ranks: Ranks,
    ) -> None:
        self._policy, self._reference, self._algo = policy, reference, algo
        self._temperature, self._tally, self._ranks = temperature, tally, ranks
        self._correction, self._loss, self._needs = correction, loss, needs_of(loss)
        self._old: dict[Key, np.ndarray] = {}
        self._corrections: dict[Key, Correction] = {}
        self._from_reference: dict[Key, np.ndarray] = {}
        self._loads: dict[str, Tensor] = {}
        self.kl_by_sample: dict[Key, float] = {}
        self.frozen = False  # True once the old log-probs are fixed, so the weights may change.

    def needed(self, samples: Sequence[Sample]) -> list[Sample]:
        """The samples that the update must compute.

        Those whose advantages are all 0 are skipped if they add no gradient, and if the token
        weights do not depend on the micro-batches.
        """
        algo = self._algo
        all_count = algo.kl_coef or algo.entropy_coef or algo.aggregation == "micro_token_mean"
        skips = self._needs.skips_zero_advantages and not all_count
        return [s for s in samples if s.reply_ids and (any(s.advantages) or not skips)]

    def kept_tokens(self, sample: Sample) -> int:
        """The number of the sample's tokens that stay in the loss.

        With a mask or a veto, this needs the sample's old log-probs.
        """
        if not self._correction.removes_tokens:
            return len(sample.reply_ids)
        return int(self._corrected(sample).kept.sum())

    def losses(self, batch: MicroBatch, only: str | None = None) -> Tensor:
        """Each token's loss: the sum of all terms, or `only` the `task`, `kl` or `entropy` term."""
        algo = self._algo
        # The reference goes first, so that its pass does not add to the policy's peak memory.
        reference = self._reference_logprobs(batch)
        with counting_routes(self._policy, self._loads if batch.samples else {}, batch.unpadded):
            logprobs, entropy = self._policy(batch, self._temperature)
        if not self.frozen:
            self._record_old(batch, logprobs)
        losses = self._of_the_loss(batch, logprobs, entropy, reference)
        corrections = list(map(self._corrected, batch.samples))
        terms = {"task": losses * per_token(batch, [one.weights for one in corrections])}
        self._tally.add("entropy", entropy)
        if reference is not None:
            kl = k3(logprobs, reference)
            self._tally.add("kl", kl)
            self.kl_by_sample |= {key: float(k.mean()) for key, k in batch.by_sample(kl).items()}
            terms["kl"] = algo.kl_coef * kl
        terms["entropy"] = -algo.entropy_coef * entropy
        kept = per_token(batch, [correction.kept for correction in corrections])
        return (terms[only] if only else functools.reduce(torch.add, terms.values())) * kept

    def mismatch(self, samples: Sequence[Sample]) -> Metrics:
        """The sampler-learner mismatch metrics, over the samples that the learner scored."""
        self._old = self._ranks.merge(self._old)
        scored = [s for s in samples if s.key in self._old and s.sampler_logprobs]
        return mismatch_metrics(list(map(self._corrected, scored)))

    def sampler_gap(self) -> float | None:
        """The `logprob_gap` between sampler and learner, over the scored tokens that are fresh."""
        differences = self._tally.across(self._ranks).values("sampler_diff")
        if not len(differences) or not differences.isfinite().all():
            return None
        return logprob_gap(differences.numpy(), self._temperature)

    def loads(self) -> dict[str, Tensor]:
        """How many tokens each expert got from this learner, by layer."""
        return {name: counts.cpu() for name, counts in self._loads.items()}

    @torch.no_grad()
    def freeze_old_logprobs(
        self, samples: Sequence[Sample], pack: Callable[[Sequence[Sample]], Iterator[MicroBatch]]
    ) -> None:
        """Fixes the samples' old log-probs. Call it before the first optimizer step.

        The first mini-batch runs before any optimizer step, so its own log-probs serve as the old
        log-probs. If the sampler agreed with the learner there, the sampler's log-probs serve for
        the other samples that are not stale. Only the rest need a forward pass.
        """
        self._old = self._ranks.merge(self._old)
        missing = [sample for sample in samples if sample.key not in self._old]
        difference = self._tally.across(self._ranks).max("sampler_diff")
        if difference is not None and difference < SAMPLER_TOLERANCE:
            fresh = [s for s in missing if s.sampler_logprobs and not s.stale_tokens]
            self._old |= {sample.key: np.array(sample.sampler_logprobs) for sample in fresh}
        for batch in pack([sample for sample in missing if sample.key not in self._old]):
            self._record_old(batch, self._policy(batch, self._temperature)[0])
        self._old, self.frozen = self._ranks.merge(self._old), True

    def _of_the_loss(
        self, batch: MicroBatch, logprobs: Tensor, entropy: Tensor, reference: Tensor | None
    ) -> Tensor:
        if not (samples := batch.samples):  # An empty batch only keeps the learners in step.
            return logprobs
        privileged = [sample.privileged_logprobs for sample in samples]
        inputs = LossInputs(
            logprobs=logprobs,
            old_logprobs=per_token(batch, [self._old[sample.key] for sample in samples]),
            advantages=per_token(batch, [sample.advantages for sample in samples]),
            entropy=entropy,
            lengths=[len(sample.reply_ids) for sample in samples],
            settings=self._algo,
            _log=lambda name, values: self._tally.add(f"loss/{name}", values),
            _reference=reference,
            _privileged=per_token(batch, privileged) if self._needs.needs_privileged else None,
        )
        return checked_losses(self._loss, inputs)

    def _record_old(self, batch: MicroBatch, logprobs: Tensor) -> None:
        self._old |= batch.by_sample(logprobs)
        fresh = [self._gaps(s)[s.stale_tokens :] for s in batch.samples if s.sampler_logprobs]
        self._tally.add("sampler_diff", per_token(batch, fresh).abs())

    def _gaps(self, sample: Sample) -> np.ndarray:
        old = self._old[sample.key]
        return old - (sample.sampler_logprobs or old)

    def _corrected(self, sample: Sample) -> Correction:
        if sample.key not in self._corrections:
            self._corrections[sample.key] = correct(self._gaps(sample), self._correction)
        return self._corrections[sample.key]

    @torch.no_grad()
    def _reference_logprobs(self, batch: MicroBatch) -> Tensor | None:
        if self._reference is None:
            return None
        known, samples = self._from_reference, batch.samples
        if any(
            self._ranks.gather(
                any(not s.reference_logprobs and s.key not in known for s in samples)
            )
        ):
            known |= batch.by_sample(self._reference(batch, self._temperature)[0])
        return per_token(batch, [s.reference_logprobs or known[s.key] for s in samples])
