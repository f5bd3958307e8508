"""The `warm_start` section: supervised steps before RL."""

from typing import Annotated, Self

from pydantic import model_validator

from agent_trainer.config.kinds import Count, Positive, Share, Text, Whole
from agent_trainer.config.section import TRAINING, Section


class WarmStartConfig(Section):
    steps: Annotated[Whole, TRAINING]
    episodes_per_step: Annotated[Count, TRAINING]
    lr: Annotated[Positive, TRAINING]
    random_action_share: Annotated[Share, TRAINING]
    data: Annotated[Text | None, TRAINING]

    @model_validator(mode="after")
    def _data_is_used(self) -> Self:
        if self.data and not self.steps:
            raise ValueError("warm_start.data has no effect without steps: set warm_start.steps")
        return self
