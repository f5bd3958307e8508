"""A loss of one's own: a policy gradient that penalises the ratio in place of clipping it.

python -m examples.own_loss [key=value ...]
python main.py algo.surrogate=examples/own_loss.py:penalised
"""

import sys

import torch

import agent_trainer as at


@at.loss(skips_zero_advantages=True)  # Both terms are 0 where the advantage is.
def penalised(inputs: at.LossInputs) -> torch.Tensor:
    ratio = (inputs.logprobs - inputs.old_logprobs).exp()
    penalty = inputs.advantages.abs() * (ratio - 1) ** 2 / (2 * inputs.settings.clip_low)
    inputs.log_metric("penalty", penalty)
    return penalty - ratio * inputs.advantages


if __name__ == "__main__":
    at.train("experiment=bandit_smollm2", "run.name=penalised", *sys.argv[1:], loss=penalised)
