"""The `run` and `log` sections: how long a run is, and what it keeps."""

from typing import Annotated, Literal

from agent_trainer.config.kinds import Count, Text, Whole
from agent_trainer.config.section import NO_RESULT, PLAY, TRAINING, Section


class RunConfig(Section):
    name: Annotated[Text, NO_RESULT]
    dir: Annotated[Text | None, NO_RESULT]
    seed: Annotated[Whole, PLAY]
    steps: Annotated[Whole, NO_RESULT]
    save_every: Annotated[Whole, NO_RESULT]
    eval_every: Annotated[Whole, NO_RESULT]
    keep_last: Annotated[Count, NO_RESULT]
    keep_every: Annotated[Whole, NO_RESULT]
    fork_from: Annotated[Text | None, TRAINING]
    deterministic: Annotated[bool, NO_RESULT]
    stop_on_collapse: Annotated[bool, NO_RESULT]

    def is_due(self, step: int, every: int) -> bool:
        """Whether `step` is a multiple of `every`, or is the last step. `every=0` means never."""
        return every > 0 and (step % every == 0 or step == self.steps)


class LogConfig(Section):
    wandb: Annotated[Literal["disabled", "offline", "online"], NO_RESULT]
    wandb_project: Annotated[Text, NO_RESULT]
    tensorboard: Annotated[bool, NO_RESULT.added(before=False)]
    token_ids: Annotated[bool, NO_RESULT]
    report: Annotated[bool, NO_RESULT]
    profile_step: Annotated[Count | None, NO_RESULT.added(before=None)]
