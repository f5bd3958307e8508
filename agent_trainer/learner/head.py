"""Log-probs and entropies from hidden states, a block of the vocabulary at a time.

The full logits are never held, and the backward pass computes each block again. Blocks of tokens
would cost more, since each would make a full-size gradient of the head.

Shapes: U tokens, D hidden width, V vocabulary, W a block's width.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from agent_trainer.model.loading import CausalLM, adjust_logits
from agent_trainer.model.masks import allowed
from agent_trainer.model.precision import computing_in
from agent_trainer.model.products import linear

_BELOW_ANY_LOGIT = -1e30  # Finite, so that a forbidden token adds 0 to the entropy, and not NaN.
_LOGITS_PER_BLOCK = {"cpu": 2**21, "cuda": 2**25}  # To fit a cache, or to need few kernel calls.


class Masks:
    """The tokens that grammars allowed at each sampled position.

    `number_U` picks each position's mask, counting from 1. A 0 allows every token.
    """

    def __init__(self, masks_MB: Tensor, number_U: Tensor) -> None:
        self._masks_MB, self._number_U = masks_MB, number_U

    def applied(self, logits_UW: Tensor, block: slice) -> Tensor:
        forbidden_MW = functional.pad(~allowed(self._masks_MB, block), (0, 0, 1, 0))
        return logits_UW.masked_fill(forbidden_MW[self._number_U], _BELOW_ANY_LOGIT)


def score(
    model: CausalLM,
    hidden_UD: Tensor,
    targets_U: Tensor,
    temperature: float,
    dtype: str,
    masks: Masks | None = None,
) -> tuple[Tensor, Tensor]:
    """Each target's log-prob, and the entropy. Under a mask, both cover only allowed tokens."""

    def logits(block: slice, hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        with computing_in(dtype, hidden.device):
            logits_UW = adjust_logits(model, linear(hidden, weight, bias)).float() / temperature
        return masks.applied(logits_UW, block) if masks else logits_UW

    return _Score.apply(logits, targets_U, hidden_UD, *model.get_output_embeddings().parameters())


class _Score(torch.autograd.Function):
    """The blockwise forward and backward pass. `head` is the head's weight, and any bias."""

    @staticmethod
    def forward(
        ctx: Any, logits: Callable[..., Tensor], targets_U: Tensor, hidden_UD: Tensor, *head: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Sums of exp(x) and x exp(x), for x a logit less the peak so far. They are kept in place,
        # because anything left over from each block would fragment the heap.
        chosen_U, total_U, moment_U, peak_U = torch.zeros(
            4, len(targets_U), device=targets_U.device
        )
        peak_U.fill_(_BELOW_ANY_LOGIT)
        for block, inside_U, columns_U1 in _blocks(targets_U, len(head[0])):
            logits_UW = logits(block, hidden_UD, *(tensor.detach()[block] for tensor in head))
            chosen_U += logits_UW.gather(1, columns_U1)[:, 0] * inside_U
            new_peak_U = peak_U.maximum(logits_UW.amax(1))
            drop_U = peak_U - new_peak_U
            peak_U.copy_(new_peak_U)
            odds_UW = logits_UW.sub_(peak_U[:, None]).exp()
            moment_U.addcmul_(total_U, drop_U).mul_(drop_U.exp())
            total_U.mul_(drop_U.exp()).add_(odds_UW.sum(1))
            moment_U += odds_UW.mul_(logits_UW).sum(1)
        normaliser_U, entropy_U = peak_U + total_U.log(), total_U.log() - moment_U / total_U
        ctx.logits = logits
        ctx.save_for_backward(targets_U, normaliser_U, entropy_U, hidden_UD, *head)
        return chosen_U - normaliser_U, entropy_U

    @staticmethod
    def backward(ctx: Any, by_logprob_U: Tensor, by_entropy_U: Tensor) -> tuple[Tensor | None, ...]:
        targets_U, normaliser_U, entropy_U, hidden_UD, *head = ctx.saved_tensors
        trained = ctx.needs_input_grad[3]
        hidden_UD = hidden_UD.detach().requires_grad_()
        by_hidden_UD = torch.zeros_like(hidden_UD, dtype=torch.float32)
        by_head = [torch.empty_like(tensor) if trained else None for tensor in head]
        offset_U1 = -(by_logprob_U + by_entropy_U * entropy_U)[:, None]
        for block, inside_U, columns_U1 in _blocks(targets_U, len(head[0])):
            pieces = [tensor.detach()[block].requires_grad_(trained) for tensor in head]
            with torch.enable_grad():
                logits_UW = ctx.logits(block, hidden_UD, *pieces)
            logprobs_UW = logits_UW - normaliser_U[:, None]
            by_logit_UW = offset_U1.addcmul(logprobs_UW, by_entropy_U[:, None], value=-1)
            by_logit_UW.mul_(logprobs_UW.exp_())
            by_logit_UW.scatter_add_(1, columns_U1, (by_logprob_U * inside_U)[:, None])
            wanted = [hidden_UD, *pieces] if trained else [hidden_UD]
            first, *rest = torch.autograd.grad(logits_UW, wanted, by_logit_UW)
            by_hidden_UD += first
            for gradient, piece in zip(by_head, rest, strict=False):
                assert gradient is not None
                gradient[block] = piece
        return None, None, by_hidden_UD, *by_head


def _blocks(targets_U: Tensor, vocabulary: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each block, which targets lie in it, and their columns there."""
    width = max(256, _LOGITS_PER_BLOCK[targets_U.device.type] // len(targets_U))
    width -= width % 64  # cuBLAS has its fast kernels only for aligned widths.
    for start in range(0, vocabulary, width):
        end = min(start + width, vocabulary)
        clamped_U = targets_U.clamp(start, end - 1)
        yield slice(start, end), clamped_U == targets_U, (clamped_U - start)[:, None]
