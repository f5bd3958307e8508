"""The `optim` and `learner` sections: how gradients are computed and applied."""

from typing import Annotated, Literal

from agent_trainer.config.kinds import Count, NonNegative, Positive, Schedule, Share, Whole
from agent_trainer.config.section import NO_RESULT, TRAINING, Section


class OptimConfig(Section):
    name: Annotated[Literal["adamw", "muon"], TRAINING]
    lr: Annotated[Positive, TRAINING]
    critic_lr: Annotated[Positive, TRAINING]
    weight_decay: Annotated[NonNegative, TRAINING]
    max_grad_norm: Annotated[Positive, TRAINING]
    warmup_steps: Annotated[Whole, TRAINING]
    schedule: Annotated[Schedule, TRAINING]
    decay_steps: Annotated[Count, TRAINING]
    final_lr_share: Annotated[Share, TRAINING]


class LearnerConfig(Section):
    packing: Annotated[Literal["tree", "rows"], NO_RESULT]
    micro_batch_tokens: Annotated[Count | Literal["auto"], NO_RESULT]
    recompute_activations: Annotated[bool | Literal["auto"], NO_RESULT]
