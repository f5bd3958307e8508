"""Drawing tokens. Temperature is the only transform: no top-k, no top-p, no penalty."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from agent_trainer.errors import UserError
from agent_trainer.sampler.interface import Completion, Request


class Draft:
    """A reply in progress. Its own generator makes it independent of the rest of the batch."""

    def __init__(self, ticket: int, request: Request) -> None:
        self.ticket, self.request = ticket, request
        self.ids: list[int] = []
        self.done, self.preemptions = False, 0
        self.rng = random.Random(request.seed)
        self._logprobs: list[float] = []
        self._versions: list[int] = []

    def append(self, token: int, logprob: float, version: int) -> None:
        self.ids.append(token)
        self._logprobs.append(logprob)
        self._versions.append(version)
        self.done = token in self.request.stop_ids or len(self.ids) >= self.request.max_tokens

    def completion(self) -> Completion:
        stopped = self.ids[-1] in self.request.stop_ids
        ids, logprobs, versions = tuple(self.ids), tuple(self._logprobs), tuple(self._versions)
        return Completion(
            ids, logprobs, versions, "stop" if stopped else "length", self.preemptions
        )


def draw(logits_BV: Tensor, drafts: Sequence[Draft], version: int) -> None:
    """Add one token to each draft, by inverting the cumulative distribution."""
    logits_BV = logits_BV.float()
    temperatures = logits_BV.new_tensor([[draft.request.temperature] for draft in drafts])
    greedy = temperatures == 0
    logprobs_BV = (logits_BV / temperatures.masked_fill(greedy, 1.0)).log_softmax(-1)
    cumulative = logprobs_BV.exp().cumsum(-1, dtype=torch.float64)
    if not cumulative[:, -1].isfinite().all():
        raise UserError(
            "the model's logits are not finite, so its weights have diverged: "
            "lower the learning rate and fork an earlier checkpoint with run.fork_from"
        )
    points = cumulative.new_tensor([[draft.rng.random()] for draft in drafts]) * cumulative[:, -1:]
    tokens = torch.searchsorted(cumulative, points, right=True)
    if greedy.any():
        tokens = torch.where(greedy, logits_BV.argmax(-1, keepdim=True), tokens)
    chosen = zip(tokens[:, 0].tolist(), logprobs_BV.gather(-1, tokens)[:, 0].tolist(), strict=True)
    for draft, (token, logprob) in zip(drafts, chosen, strict=True):
        draft.append(token, logprob, version)
