"""The `algo` and `correction` sections: advantages, losses and importance weights."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from agent_trainer.config.kinds import (
    Bounds,
    Count,
    NonNegative,
    Positive,
    Reference,
    Share,
    Text,
    Whole,
)
from agent_trainer.config.section import TRAINING, Section

ADVANTAGES = ("grpo", "dr_grpo", "rloo", "gigpo", "gae")
POLICY_GRADIENTS = ("clipped", "gspo", "cispo", "sapo")  # The losses that learn from advantages.
LOSSES = (*POLICY_GRADIENTS, "opsd")


class CriticConfig(Section):
    gamma: Annotated[Share, TRAINING]
    lam: Annotated[Share, TRAINING]
    turn_gamma: Annotated[Share | None, TRAINING]
    warmup_steps: Annotated[Whole, TRAINING]


class GigpoConfig(Section):
    gamma: Annotated[Share, TRAINING]
    step_weight: Annotated[NonNegative, TRAINING]


class TeacherConfig(Section):
    path: Annotated[Text, TRAINING.added(before=None)]
    weight: Annotated[NonNegative, TRAINING.added(before=1.0)]
    reward_weight: Annotated[NonNegative, TRAINING.added(before=0.0)]


class AlgoConfig(Section):
    advantage: Annotated[Reference, TRAINING]
    critic: CriticConfig | None
    gigpo: GigpoConfig | None
    teacher: TeacherConfig | None = None
    surrogate: Annotated[Reference, TRAINING]
    sapo_tau: Annotated[tuple[Positive, Positive], TRAINING]
    clip_low: Annotated[Share, TRAINING]
    clip_high: Annotated[NonNegative, TRAINING]
    kl_coef: Annotated[NonNegative, TRAINING]
    entropy_coef: Annotated[NonNegative, TRAINING]
    aggregation: Annotated[
        Literal["token_mean", "sequence_mean", "constant", "micro_token_mean"], TRAINING
    ]
    minibatch_episodes: Annotated[Count | None, TRAINING]
    epochs: Annotated[Count, TRAINING]

    @property
    def has_built_in_advantage(self) -> bool:
        return self.advantage in ADVANTAGES

    @property
    def compares_episodes(self) -> bool:
        """Whether the algorithm is known to learn only from the differences within a group."""
        built_in = self.has_built_in_advantage and self.surrogate in POLICY_GRADIENTS
        return built_in and self.critic is None

    @model_validator(mode="after")
    def _hooks_are_named(self) -> Self:
        for key, known in (("advantage", ADVANTAGES), ("surrogate", LOSSES)):
            if (name := getattr(self, key)) not in known and ":" not in name:
                raise ValueError(
                    f"algo.{key}={name} is not valid: choose from {', '.join(known)}, "
                    "or name a function of your own as file.py:name"
                )
        return self

    @model_validator(mode="after")
    def _sections_go_with_their_advantage(self) -> Self:
        if not self.has_built_in_advantage:  # The user's own advantage may read any section.
            return self
        if self.teacher:
            raise ValueError("this advantage has no use for algo.teacher: choose algo=distill")
        if (self.advantage == "gae") != (self.critic is not None):
            raise ValueError("algo.advantage=gae and algo.critic go together: choose algo=ppo")
        if (self.advantage == "gigpo") != (self.gigpo is not None):
            raise ValueError("algo.advantage=gigpo and algo.gigpo go together: choose algo=gigpo")
        return self


class CorrectionConfig(Section):
    level: Annotated[Literal["auto", "none", "token", "sequence", "geometric"], TRAINING]
    mode: Annotated[Literal["truncate", "mask"], TRAINING]
    bounds: Annotated[Bounds, TRAINING]
    veto: Annotated[Bounds | None, TRAINING]

    @property
    def removes_tokens(self) -> bool:
        return self.mode == "mask" or self.veto is not None

    @model_validator(mode="after")
    def _bounds_admit_fresh_data(self) -> Self:
        for name, bounds in (("bounds", self.bounds), ("veto", self.veto)):
            if bounds and not (bounds[0] <= 1 <= bounds[1] and bounds[0] < bounds[1]):
                raise ValueError(f"correction.{name} must be [low, high] around 1, as in [0.5,2]")
        return self
