"""The sections that say what learns, and how."""

from typing import Any, Literal, Self

from pydantic import model_validator

from agent_trainer.schema.kinds import (
    Bounds,
    Count,
    NonNegative,
    Positive,
    Schedule,
    Section,
    Share,
    Text,
    Whole,
)


class TinyConfig(Section):
    layers: Count
    width: Count
    heads: Count

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("model.tiny.width must be a multiple of twice model.tiny.heads")
        return self


class LoraConfig(Section):
    rank: Whole
    alpha: Count


class ModelConfig(Section):
    path: Text | None
    tiny: TinyConfig | None
    device: Literal["auto", "cpu", "cuda"]
    dtype: Literal["float32", "bfloat16"]
    lora: LoraConfig
    chat_template: Text | None
    template_args: dict[str, Any]

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.path is None and self.tiny is None:
            raise ValueError("no model is named: set model.path, or choose model=tiny")
        return self


class WarmStartConfig(Section):
    steps: Whole
    episodes_per_step: Count
    lr: Positive
    random_action_share: Share
    data: Text | None

    @model_validator(mode="after")
    def _data_is_used(self) -> Self:
        if self.data and not self.steps:
            raise ValueError("warm_start.data has no effect without steps: set warm_start.steps")
        return self


class FilterConfig(Section):
    strategy: Literal["none", "top_p", "top_fraction", "top_count", "min_p"]
    value: Positive
    score: Literal["std", "mean", "entropy", "length"]
    prefer: Literal["largest", "smallest"]
    softmax: bool
    resample_rounds: Whole

    @property
    def needs_spread(self) -> bool:
        return self.resample_rounds > 0 or (self.strategy != "none" and self.score == "std")

    @model_validator(mode="after")
    def _value_suits_strategy(self) -> Self:
        if self.strategy == "top_count" and self.value != int(self.value):
            raise ValueError("filter.value counts groups under top_count: give a whole number")
        if self.strategy in ("top_fraction", "min_p") and self.value > 1:
            raise ValueError(f"filter.value is a share under {self.strategy}: give at most 1")
        if self.strategy == "none" and self.value != 1:
            raise ValueError("filter.value has no effect without a filter: set filter.strategy")
        return self


class CriticConfig(Section):
    gamma: Share
    lam: Share
    turn_gamma: Share | None
    warmup_steps: Whole


class GigpoConfig(Section):
    gamma: Share
    step_weight: NonNegative


class AlgoConfig(Section):
    advantage: Literal["grpo", "dr_grpo", "rloo", "gigpo", "gae"]
    critic: CriticConfig | None
    gigpo: GigpoConfig | None
    surrogate: Literal["clipped", "gspo", "cispo", "sapo", "opsd"]
    sapo_tau: tuple[Positive, Positive]
    clip_low: Share
    clip_high: NonNegative
    kl_coef: NonNegative
    entropy_coef: NonNegative
    aggregation: Literal["token_mean", "sequence_mean", "constant", "micro_token_mean"]
    minibatch_episodes: Count | None
    epochs: Count

    @model_validator(mode="after")
    def _sections_go_with_their_advantage(self) -> Self:
        if (self.advantage == "gae") != (self.critic is not None):
            raise ValueError("algo.advantage=gae and algo.critic go together: choose algo=ppo")
        if (self.advantage == "gigpo") != (self.gigpo is not None):
            raise ValueError("algo.advantage=gigpo and algo.gigpo go together: choose algo=gigpo")
        return self


class CorrectionConfig(Section):
    level: Literal["auto", "none", "token", "sequence", "geometric"]
    mode: Literal["truncate", "mask"]
    bounds: Bounds
    veto: Bounds | None

    @property
    def removes_tokens(self) -> bool:
        return self.mode == "mask" or self.veto is not None

    @model_validator(mode="after")
    def _bounds_admit_fresh_data(self) -> Self:
        for name, bounds in (("bounds", self.bounds), ("veto", self.veto)):
            if bounds and not (bounds[0] <= 1 <= bounds[1] and bounds[0] < bounds[1]):
                raise ValueError(f"correction.{name} must be [low, high] around 1, as in [0.5,2]")
        return self


class OptimConfig(Section):
    name: Literal["adamw", "muon"]
    lr: Positive
    critic_lr: Positive
    weight_decay: NonNegative
    max_grad_norm: Positive
    warmup_steps: Whole
    schedule: Schedule
    decay_steps: Count
    final_lr_share: Share


class LearnerConfig(Section):
    packing: Literal["tree", "rows"]
    micro_batch_tokens: Count
    recompute_activations: bool
