"""The `filter` section: which groups are trained on."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from agent_trainer.config.kinds import Positive, Whole
from agent_trainer.config.section import BATCHES, TRAINING, Section


class FilterConfig(Section):
    strategy: Annotated[Literal["none", "top_p", "top_fraction", "top_count", "min_p"], BATCHES]
    value: Annotated[Positive, BATCHES]
    score: Annotated[Literal["std", "mean", "entropy", "length"], BATCHES]
    prefer: Annotated[Literal["largest", "smallest"], BATCHES]
    softmax: Annotated[bool, BATCHES]
    resample_rounds: Annotated[Whole, BATCHES]
    scale_advantages: Annotated[Literal["none", "share", "sqrt"], TRAINING.added(before="none")]

    @property
    def needs_reward_variance(self) -> bool:
        return self.resample_rounds > 0 or (self.strategy != "none" and self.score == "std")

    @property
    def drops_flat_groups(self) -> bool:
        """Whether a group without reward variance never passes beside one that has some."""
        has_threshold = self.strategy == "min_p" or (self.strategy == "top_p" and self.value < 1)
        by_variance = self.score == "std" and self.prefer == "largest" and not self.softmax
        return has_threshold and by_variance

    @model_validator(mode="after")
    def _value_suits_strategy(self) -> Self:
        if self.strategy == "top_count" and self.value != int(self.value):
            raise ValueError("filter.value counts groups under top_count: give a whole number")
        if self.strategy in ("top_fraction", "min_p") and self.value > 1:
            raise ValueError(f"filter.value is a share under {self.strategy}: give at most 1")
        if self.strategy == "none" and self.value != 1:
            raise ValueError("filter.value has no effect without a filter: set filter.strategy")
        return self
