"""The policy and the critic. Each does all its work inside `forward`, so it can be sharded."""

import copy

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from agent_trainer.learner.packing import MicroBatch
from agent_trainer.model.loading import CausalLM, head_logits

_LOGITS_PER_CHUNK = 2**24  # 64 MB in float32.


class Policy(nn.Module):
    def __init__(self, model: CausalLM) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, batch: MicroBatch, temperature: float, train_entropy: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The log-prob of each reply token, and the entropy where it was drawn."""
        rows = max(1, _LOGITS_PER_CHUNK // self.model.get_output_embeddings().weight.shape[0])
        hidden = batch.hidden_UD(self.model.base_model)
        chunks = list(zip(hidden.split(rows), batch.targets_U.split(rows), strict=True))
        options = (temperature, train_entropy)
        # Logits are computed again in the backward pass, but for the chunk that it starts with.
        scores = [checkpoint(self._score, *c, *options, use_reentrant=False) for c in chunks[:-1]]
        scores.append(self._score(*chunks[-1], *options))
        logprobs_U, entropy_U = (torch.cat(parts) for parts in zip(*scores, strict=True))
        return logprobs_U.index_select(0, batch.pair_T), entropy_U.index_select(0, batch.pair_T)

    def _score(
        self, hidden: Tensor, targets: Tensor, temperature: float, train_entropy: bool
    ) -> tuple[Tensor, Tensor]:
        logprobs = (head_logits(self.model, hidden) / temperature).log_softmax(-1)
        source = logprobs if train_entropy else logprobs.detach()
        return logprobs.gather(-1, targets[:, None])[:, 0], -(source.exp() * source).sum(-1)


class Critic(nn.Module):
    """A copy of the policy's backbone with a scalar head, which starts at 0."""

    def __init__(self, model: CausalLM) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(model.base_model)
        self.head = nn.Linear(model.get_output_embeddings().in_features, 1, device=model.device)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: MicroBatch) -> Tensor:
        """The value of the state before each reply token."""
        return self.head(batch.hidden_UD(self.backbone))[:, 0].index_select(0, batch.pair_T)
