"""The built-in losses, written on the public hook."""

import torch
from torch import Tensor

from agent_trainer.algo.loss_hook import Loss, LossInputs, loss
from agent_trainer.user_code.loading import load_function

_MAX_LOG_RATIO = 20.0
_MAX_TEACHER_GAP = 10.0


@loss(skips_zero_advantages=True)
def clipped(inputs: LossInputs) -> Tensor:
    """PPO's clipped surrogate."""
    return _clip(_ratio(inputs.logprobs, inputs.old_logprobs), inputs)


@loss(skips_zero_advantages=True)
def gspo(inputs: LossInputs) -> Tensor:
    """GSPO: each token takes the mean log-ratio of its reply, but keeps its own gradient."""
    replies = (inputs.logprobs - inputs.old_logprobs).detach().split(inputs.lengths)
    means = torch.cat([reply.mean().expand_as(reply) for reply in replies])
    return _clip(_ratio(inputs.logprobs, inputs.logprobs.detach() - means), inputs)


@loss(skips_zero_advantages=True)
def cispo(inputs: LossInputs) -> Tensor:
    """CISPO: the clip caps a token's importance weight, and does not remove its gradient."""
    ratio, most = (
        _ratio(inputs.logprobs, inputs.old_logprobs).detach(),
        1 + inputs.settings.clip_high,
    )
    inputs.log_metric("clip_fraction", ratio > most)
    return -ratio.clamp(max=most) * inputs.advantages * inputs.logprobs


@loss(skips_zero_advantages=True)
def sapo(inputs: LossInputs) -> Tensor:
    """SAPO: a smooth sigmoid gate takes the place of the clip."""
    tau = torch.where(inputs.advantages > 0, *inputs.settings.sapo_tau)
    ratio = _ratio(inputs.logprobs, inputs.old_logprobs)
    return -4 / tau * torch.sigmoid(tau * (ratio - 1)) * inputs.advantages


@loss(needs_privileged=True)
def opsd(inputs: LossInputs) -> Tensor:
    """Self-distillation: the policy moves towards what it says after a privileged prompt."""
    losses = k3(inputs.logprobs, inputs.privileged_logprobs, _MAX_TEACHER_GAP)
    inputs.log_metric("distillation_loss", losses)
    return losses


BUILT_IN: dict[str, Loss] = {
    "clipped": clipped,
    "gspo": gspo,
    "cispo": cispo,
    "sapo": sapo,
    "opsd": opsd,
}


def find_loss(name: str) -> Loss:
    """The function that `algo.surrogate` names."""
    return BUILT_IN.get(name) or load_function(name, "algo.surrogate")


def k3(logprobs: Tensor, reference_logprobs: Tensor, most: float = _MAX_LOG_RATIO) -> Tensor:
    """An estimate of KL(policy, reference) that is never negative."""
    log_ratio = (reference_logprobs - logprobs).clamp(-most, most)
    return log_ratio.expm1() - log_ratio


def _clip(ratio: Tensor, inputs: LossInputs) -> Tensor:
    low, high = 1 - inputs.settings.clip_low, 1 + inputs.settings.clip_high
    free, held = ratio * inputs.advantages, ratio.clamp(low, high) * inputs.advantages
    inputs.log_metric("clip_fraction", held < free)
    return -torch.minimum(free, held)


def _ratio(logprobs: Tensor, old: Tensor) -> Tensor:
    return (logprobs - old).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
