"""Fine-tuning on the model's own wins, written as an advantage and a loss."""

from torch import Tensor

import agent_trainer as at


def wins(group: at.Group) -> list[float]:
    return [float(bool(episode.success)) for episode in group.episodes]


@at.loss(skips_zero_advantages=True)
def cross_entropy(inputs: at.LossInputs) -> Tensor:
    return -inputs.advantages * inputs.logprobs
