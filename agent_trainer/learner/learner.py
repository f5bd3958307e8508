"""The weights in training: supervised steps, RL steps, saving and restoring."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from agent_trainer.algo.aggregation import micro_token_weights, token_weights
from agent_trainer.algo.loss_hook import needs_of
from agent_trainer.algo.losses import find_loss
from agent_trainer.algo.schedules import lr_share
from agent_trainer.config.schema import AlgoConfig, CorrectionConfig, OptimConfig
from agent_trainer.learner.networks import Critic, PolicyNetwork, Scorer, as_it_is_now
from agent_trainer.learner.objective import Key, Objective, per_token
from agent_trainer.learner.optimizer import Optimizer
from agent_trainer.learner.packing import MicroBatch, pack
from agent_trainer.learner.stats import Metrics, Tally, UpdateResult
from agent_trainer.model.adapter_files import load_policy
from agent_trainer.model.arithmetic import ActiveWeights
from agent_trainer.model.experts import routing_metrics
from agent_trainer.model.loading import CausalLM, check_same_tokens
from agent_trainer.model.lora import has_adapter
from agent_trainer.model.sharding import ALONE, Ranks, skeleton
from agent_trainer.model.trial import enable_trees
from agent_trainer.store.adapters import adapter_in_place_of, is_adapter
from agent_trainer.store.checkpoints import damaged
from agent_trainer.trajectory import Sample


@dataclass
class Passes:
    """The micro-batch size, and whether activations are recomputed. It may change between calls."""

    tokens: int  # The most tokens that a micro-batch computes.
    recomputes: bool = False


@dataclass(frozen=True)
class LearnerSettings:
    algo: AlgoConfig
    optim: OptimConfig
    passes: Passes
    as_trees: bool
    temperature: float
    max_episode_tokens: int  # The fixed length of the `constant` aggregation.
    dtype: str
    correction: CorrectionConfig
    max_context_tokens: int


class Learner:
    """Trains the policy and the critic.

    With several learners, each gets all the samples, computes its share, and returns the same
    result.
    """

    def __init__(self, model: CausalLM, settings: LearnerSettings, ranks: Ranks = ALONE) -> None:
        self._settings, self._ranks = settings, ranks
        self._active = ActiveWeights.of(model)
        self._products_per_weight = 2 if has_adapter(model) else 3
        self._skeleton = skeleton(model.base_model) if ranks.mesh and settings.algo.critic else None
        self.policy = ranks.shard(PolicyNetwork(model, settings.dtype), settings.dtype)
        self.critic: Critic | None = None
        self._loss = find_loss(settings.algo.surrogate)
        self._reference: Scorer | None = None  # None unless the objective reads it.
        self._frozen: dict[str, tuple[Scorer, bool]] = {}  # The flag: it takes prefix trees.
        self._optimizer = Optimizer(self.policy, settings.optim)

    def imitate(self, samples: Sequence[Sample], lr: float) -> Metrics:
        """One supervised step on the samples' replies."""
        tokens, loss = sum(len(sample.reply_ids) for sample in samples), 0.0
        for batch in self._pack(samples):
            part = -self.policy(batch, temperature=1.0)[0].sum() / tokens
            part.backward()
            loss += part.item()
        return {"loss": sum(self._ranks.gather(loss)), "grad_norm": self._optimizer.step(lr)}

    def begin_rl(self, reference: Path) -> None:
        """Start a new optimizer, and the critic and the KL reference if they are needed."""
        model, settings, ranks = self.policy.model, self._settings, self._ranks
        self._optimizer = Optimizer(self.policy, settings.optim)
        self._reference_folder = reference
        self._frozen.pop("reference", None)
        if has_adapter(model):
            self._frozen["reference"] = as_it_is_now(self.policy), True
        if settings.algo.kl_coef or needs_of(self._loss).needs_reference:
            self._reference, _ = self._scorer("reference")
        if settings.algo.critic:
            self.critic = ranks.shard(Critic(model, settings.dtype, self._skeleton), settings.dtype)
            if self._skeleton:
                weights = {name: t.clone() for name, t in model.base_model.state_dict().items()}
                self._skeleton.load_state_dict(weights, assign=True)
            self._critic_optimizer = Optimizer(self.critic, settings.optim)

    def values(self, samples: Sequence[Sample]) -> dict[Key, np.ndarray]:
        assert self.critic is not None
        return self._by_sample(samples, self.critic)

    def logprobs(self, samples: Sequence[Sample], model: str = "policy") -> dict[Key, np.ndarray]:
        """Log-probs under the `policy`, the `reference`, or the frozen model of a name or path."""
        (scorer, as_trees), temperature = self._scorer(model), self._settings.temperature
        return self._by_sample(samples, lambda batch: scorer(batch, temperature)[0], as_trees)

    def update(
        self, samples: Sequence[Sample], step: int, train_policy: bool = True
    ) -> UpdateResult:
        """One RL step: every mini-batch, for every epoch."""
        settings, ranks, tally = self._settings, self._ranks, Tally()
        objective = self._objective(tally)
        minibatches = _minibatches(samples, settings.algo.minibatch_episodes)
        share = lr_share(step, settings.optim)
        if train_policy and settings.correction.removes_tokens:  # Token weights depend on this.
            objective.freeze_old_logprobs(samples, self._pack)
        for index, minibatch in enumerate(minibatches * settings.algo.epochs):
            kept = [s for s in minibatch if train_policy and objective.kept_tokens(s)]
            if needed := objective.needed(kept):
                weights = self._weights(kept, objective.kept_tokens)
                for batch in self._pack(needed):
                    (objective.losses(batch) * _weights_T(batch, weights)).sum().backward()
                    self._count_arithmetic(batch, tally)
                    if index < len(minibatches):
                        _count_tokens(batch, tally)
                if not objective.frozen:
                    objective.freeze_old_logprobs(objective.needed(samples), self._pack)
                self._step(self._optimizer, settings.optim.lr * share, "grad_norm", tally)
            if self.critic:
                self._fit_critic(minibatch, settings.optim.critic_lr * share, tally)
        if minibatches and not objective.frozen:  # No policy update: still check the sampler.
            with torch.no_grad():
                objective.losses(next(self._pack(minibatches[0])))
        total = tally.across(ranks)
        metrics = _metrics(total, settings.optim.lr * share)
        metrics |= objective.mismatch(samples) | routing_metrics(ranks.gather(objective.loads()))
        metrics["sampler/logprob_gap"] = objective.sampler_gap()
        return UpdateResult(
            metrics,
            ranks.merge(objective.kl_by_sample),
            total.count("computed"),
            total.count("flops"),
        )

    def gradient_norms(self, samples: Sequence[Sample]) -> Metrics:
        """The gradient norm of each term of the loss, with the samples as one mini-batch.

        No weight changes.
        """
        algo, objective = self._settings.algo, self._objective(Tally())
        if self._settings.correction.removes_tokens:
            objective.freeze_old_logprobs(samples, self._pack)
        kept = [sample for sample in samples if objective.kept_tokens(sample)]
        weights, norms = self._weights(kept, objective.kept_tokens), Metrics()
        for term, is_used in (("task", True), ("kl", algo.kl_coef), ("entropy", algo.entropy_coef)):
            for batch in self._pack(kept) if is_used else ():
                (objective.losses(batch, term) * _weights_T(batch, weights)).sum().backward()
            norms[f"{term}_norm"] = self._optimizer.discard() if is_used and kept else None
        return norms

    def bytes_to_come(self) -> int:
        """The memory that the optimizers will take on this device at their first step."""
        optimizers = [self._optimizer, *([self._critic_optimizer] if self.critic else [])]
        return sum(optimizer.bytes_to_come() for optimizer in optimizers) // self._ranks.count

    def save(self, folder: Path) -> None:
        """Saves all but the policy's weights, which are saved in formats that others read."""
        self._optimizer.save(folder / "optimizer")
        if self.critic:
            self._critic_optimizer.save_weights(folder / "critic")
            self._critic_optimizer.save(folder / "critic_optimizer")

    def restore(self, folder: Path) -> None:
        try:
            self._optimizer.load(folder / "optimizer")
            if has_adapter(self.policy) and not is_adapter(folder / "adapter"):  # Format 1.
                self._optimizer.load_weights(folder / "adapter")
            # A fork may add a critic, which then starts new.
            if self.critic and (folder / "critic_optimizer").exists():
                self._critic_optimizer.load_weights(folder / "critic")
                self._critic_optimizer.load(folder / "critic_optimizer")
        except (OSError, SafetensorError, ValueError) as error:
            raise damaged(folder, error) from error

    def _objective(self, tally: Tally) -> Objective:
        settings = self._settings
        return Objective(
            self.policy,
            self._reference,
            self._loss,
            settings.algo,
            settings.correction,
            settings.temperature,
            tally,
            self._ranks,
        )

    def _scorer(self, name: str) -> tuple[Scorer, bool]:
        """The model of this name, and whether it takes prefix trees. A frozen one loads once."""
        model, settings = self.policy.model, self._settings
        if name == "policy":
            return self.policy, True
        if name not in self._frozen:
            path = self._reference_folder if name == "reference" else name
            if name != "reference":
                check_same_tokens(name, self._reference_folder)
                path = str(adapter_in_place_of(Path(name), settings.dtype) or name)
            frozen = load_policy(path, model.device, settings.dtype, self._ranks)
            as_trees = not enable_trees(frozen.requires_grad_(False), settings.max_context_tokens)
            scorer = self._ranks.shard(PolicyNetwork(frozen, settings.dtype), settings.dtype)
            self._frozen[name] = scorer, as_trees
        return self._frozen[name]

    def _count_arithmetic(self, batch: MicroBatch, tally: Tally) -> None:
        """Tallies the tokens and FLOPs of one forward and backward pass.

        Frozen weights get no gradient, which saves a third.
        """
        tokens = batch.ids_BN.numel() if batch.samples else 0
        forward = self._active.forward_flops(tokens, len(batch.targets_U))
        tally.add("computed", tokens)
        tally.add("flops", self._products_per_weight * forward)

    def _fit_critic(self, samples: Sequence[Sample], lr: float, tally: Tally) -> None:
        assert self.critic is not None
        weights = self._weights(samples, lambda sample: len(sample.reply_ids))
        for batch in self._pack(samples):
            targets = per_token(batch, [sample.value_targets for sample in batch.samples])
            losses = 0.5 * (self.critic(batch) - targets) ** 2
            (losses * _weights_T(batch, weights)).sum().backward()
            tally.add("critic_loss", losses)
        self._step(self._critic_optimizer, lr, "critic_grad_norm", tally)

    def _weights(
        self, samples: Sequence[Sample], count: Callable[[Sample], int]
    ) -> dict[Key, float]:
        settings = self._settings
        if settings.algo.aggregation == "micro_token_mean":
            own = [{s.key: count(s) for s in b.samples} for b in self._pack(samples)]
            return micro_token_weights(list(itertools.chain(*self._ranks.gather(own))))
        counts = {sample.key: count(sample) for sample in samples}
        trees = {sample.episode_id: sample.tree for sample in samples}
        return token_weights(counts, settings.algo.aggregation, settings.max_episode_tokens, trees)

    def _pack(self, samples: Sequence[Sample], takes_trees: bool = True) -> Iterator[MicroBatch]:
        settings, device = self._settings, self.policy.model.device
        as_trees = settings.as_trees and takes_trees
        return pack(samples, settings.passes.tokens, as_trees, device, self._ranks)

    @torch.no_grad()
    def _by_sample(
        self,
        samples: Sequence[Sample],
        network: Callable[[MicroBatch], Tensor],
        takes_trees: bool = True,
    ) -> dict[Key, np.ndarray]:
        found: dict[Key, np.ndarray] = {}
        for batch in self._pack(samples, takes_trees):
            found |= batch.by_sample(network(batch))
        return self._ranks.merge(found)

    def _step(self, optimizer: Optimizer, lr: float, name: str, tally: Tally) -> None:
        norm = optimizer.step(lr)
        if self._ranks.index == 0:  # The norm is the same on all learners, and counts once.
            tally.add(*(("nonfinite", 1) if norm is None else (name, norm)))


def _minibatches(samples: Sequence[Sample], size: int | None) -> list[list[Sample]]:
    """Even parts of at most `size` whole episodes. The order stays, so groups stay together."""
    trees: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.reply_ids:
            trees.setdefault(sample.tree, []).append(sample)
    if not (episodes := list(trees.values())):
        return []
    parts = np.array_split(np.arange(len(episodes)), -(-len(episodes) // (size or len(episodes))))
    return [[sample for index in part for sample in episodes[index]] for part in parts]


def _weights_T(batch: MicroBatch, weights: dict[Key, float]) -> Tensor:
    return per_token(batch, [np.full(len(s.reply_ids), weights[s.key]) for s in batch.samples])


def _count_tokens(batch: MicroBatch, tally: Tally) -> None:
    tally.add("total", sum(len(s.prompt_ids) + len(s.reply_ids) - 1 for s in batch.samples))
    tally.add("unique", batch.ids_BN.numel() if batch.samples else 0)


def _metrics(tally: Tally, lr: float) -> Metrics:
    means = ("grad_norm", "entropy", "kl", "critic_loss", "critic_grad_norm")
    logged = {name: tally.mean(name) for name in tally.names if name.startswith("loss/")}
    return {
        **{f"train/{name}": tally.mean(name) for name in means},
        # These two keep their names under `train/`, and every row has them.
        "train/clip_fraction": logged.pop("loss/clip_fraction", None),
        "train/distillation_loss": logged.pop("loss/distillation_loss", None),
        **logged,
        "train/kl_max": tally.max("kl"),
        "train/lr": lr,
        "train/nonfinite_updates": tally.count("nonfinite"),
        "sampler/logprob_max_diff": tally.max("sampler_diff"),
        "tokens/total": tally.count("total"),
        "tokens/unique": tally.count("unique"),
    }
