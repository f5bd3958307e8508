"""What a loss is: a function from the tensors of a micro-batch to a loss for each token."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from agent_trainer.config.schema import AlgoConfig
from agent_trainer.errors import UserError
from agent_trainer.user_code.faults import describe, stopping_on_fault


@dataclass(frozen=True)
class LossInputs:
    """What a loss is computed from. Each tensor has one value for each reply token.

    The replies of a micro-batch follow one another, and `inputs.logprobs.split(inputs.lengths)`
    parts them. Only `logprobs` and `entropy` carry a gradient.
    """

    logprobs: Tensor
    """The log-probability of each token under the weights that are being trained."""
    old_logprobs: Tensor
    """The same under the weights from before this step's first update."""
    advantages: Tensor
    """What the advantage function gave each token."""
    entropy: Tensor
    """The entropy of the distribution that each token is drawn from."""
    lengths: list[int]
    """The number of tokens in each reply."""
    settings: AlgoConfig
    """The `algo` section of the config, as in `inputs.settings.clip_low`."""
    _log: Callable[[str, Tensor | float], None]
    _reference: Tensor | None = None
    _privileged: Tensor | None = None

    @property
    def reference_logprobs(self) -> Tensor:
        """The log-probabilities under the model that RL started from."""
        if self._reference is None:
            raise LookupError("reference_logprobs needs @agent_trainer.loss(needs_reference=True)")
        return self._reference

    @property
    def privileged_logprobs(self) -> Tensor:
        """The policy's log-probabilities after each turn's `privileged_ids`, with no gradient."""
        if self._privileged is None:
            raise LookupError(
                "privileged_logprobs needs @agent_trainer.loss(needs_privileged=True)"
            )
        return self._privileged

    def log_metric(self, name: str, values: Tensor | float) -> None:
        """Adds values to the metric `loss/<name>`, which is the mean of all that a step logs."""
        self._log(str(name), values)


class Loss(Protocol):
    """A function that returns a loss for each reply token, to be minimised.

        def reinforce(inputs):
            return -inputs.advantages * inputs.logprobs

    The trainer applies the importance correction, adds the KL and entropy terms, and sums the
    tokens by `algo.aggregation`. So the gradient does not depend on how a batch is split.
    """

    def __call__(self, inputs: LossInputs, /) -> Tensor:
        """Returns a tensor with the shape of `inputs.logprobs`."""


@dataclass(frozen=True)
class Needs:
    skips_zero_advantages: bool = False
    needs_reference: bool = False
    needs_privileged: bool = False


def loss(
    *,
    skips_zero_advantages: bool = False,
    needs_reference: bool = False,
    needs_privileged: bool = False,
) -> Callable[[Loss], Loss]:
    """A decorator that declares what a `Loss` needs. A plain function declares none of these.

        @agent_trainer.loss(skips_zero_advantages=True)
        def reinforce(inputs):
            return -inputs.advantages * inputs.logprobs

    `skips_zero_advantages` promises that a reply whose advantages are all 0 has no gradient, so
    the learner need not compute it. `needs_reference` and `needs_privileged` ask for
    `inputs.reference_logprobs` and `inputs.privileged_logprobs`, which each cost a forward pass.
    """

    def declare(function: Loss) -> Loss:
        @functools.wraps(function)
        def declared(*args: Any, **keywords: Any) -> Tensor:
            return function(*args, **keywords)

        vars(declared)["needs"] = Needs(skips_zero_advantages, needs_reference, needs_privileged)
        return declared

    return declare


def needs_of(function: Any) -> Needs:
    while isinstance(function, functools.partial):
        function = function.func
    needs = getattr(function, "needs", None)
    return needs if isinstance(needs, Needs) else Needs()


def checked_losses(function: Loss, inputs: LossInputs) -> Tensor:
    """Calls a loss function. An error stops the run, with a message that names it."""
    with stopping_on_fault("loss", function):
        losses = function(inputs)
    if fault := _fault(losses, inputs):
        raise UserError(f"{describe('loss', function)} returned {fault}")
    return losses


def _fault(losses: Any, inputs: LossInputs) -> str | None:
    wanted = f"return one loss for each token, in the shape {tuple(inputs.logprobs.shape)}"
    if not isinstance(losses, Tensor):
        return f"a {type(losses).__name__} and not a tensor: {wanted}"
    if losses.shape != inputs.logprobs.shape:
        return f"the shape {tuple(losses.shape)}: {wanted}, and leave the sum to algo.aggregation"
    if inputs.logprobs.requires_grad and not losses.requires_grad:
        return "a tensor with no gradient: compute it from inputs.logprobs or inputs.entropy"
    given = torch.stack([inputs.logprobs, inputs.old_logprobs, inputs.advantages])
    if not losses.isfinite().all() and given.isfinite().all():  # Else the model is to blame.
        return "a loss that is not finite, although its inputs are: look at its divisions and logs"
    return None
