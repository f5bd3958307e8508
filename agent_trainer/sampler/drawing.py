"""Drawing tokens. The only transforms are temperature and a grammar: no top-k, top-p or penalty.

Shapes: N distributions, V vocabulary, P draws, C blocks of the vocabulary, W a block's width.
"""

import random
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from agent_trainer.errors import UserError
from agent_trainer.model.grammar import Matcher
from agent_trainer.model.masks import allowed, as_tensor
from agent_trainer.sampler.interface import Completion, Request

_BLOCK = 128
_BELOW_ONE = 1 - 2**-52


class OpenReply:
    """A reply in progress. Its own generator makes it independent of the rest of the batch."""

    def __init__(self, ticket: int, request: Request) -> None:
        self.ticket, self.request = ticket, request
        self.ids: list[int] = []
        self.done = False
        self.preemptions = self.drafted = self.accepted = 0
        self.rng = random.Random(request.seed)
        self.matcher = Matcher(request.grammar, request.written) if request.grammar else None
        self._points: list[float] = []
        self._logprobs: list[float] = []
        self._versions: list[int] = []

    @property
    def transforms(self) -> object:
        """A key for what changes the distribution. Replies with equal context and key share one."""
        request = self.request
        into_grammar = len(request.written) + len(self.ids) if request.grammar else 0
        return request.temperature, request.grammar, into_grammar

    def points(self, count: int) -> list[float]:
        """The random numbers of the next positions.

        A position keeps its number however often it is asked for, so drafts change no token.
        """
        start = len(self.ids)
        while len(self._points) < start + count:
            self._points.append(self.rng.random())
        return self._points[start : start + count]

    def append(self, token: int, logprob: float, version: int) -> None:
        self.ids.append(token)
        self._logprobs.append(logprob)
        self._versions.append(version)
        if self.matcher:
            self.matcher.consume(token)
        self.done = token in self.request.stop_ids or len(self.ids) >= self.request.max_tokens

    def follow(
        self, draft: Sequence[int], tokens: Sequence[int], logprobs: Sequence[float], version: int
    ) -> int:
        """Appends the drawn tokens up to the first that differs from the draft. Returns how many.

        The differing token is kept too, since drawing it again would favour the draft. The later
        ones are dropped, since they were drawn after a token that the reply does not have.
        """
        for place, token in enumerate(tokens):
            self.append(token, logprobs[place], version)
            if self.done or place == len(draft) or token != draft[place]:
                break
        self.drafted += len(draft)
        is_last_accepted = place < len(draft) and token == draft[place]
        self.accepted += place + 1 if is_last_accepted else place
        return place + 1

    def completion(self) -> Completion:
        return Completion(
            tuple(self.ids),
            tuple(self._logprobs),
            tuple(self._versions),
            "stop" if self.ids[-1] in self.request.stop_ids else "length",
            preemptions=self.preemptions,
            drafted=self.drafted,
            accepted=self.accepted,
        )


def constrain(logits_NV: Tensor, matchers: Mapping[int, Matcher]) -> Tensor:
    """Rules out, in each row that has a matcher, the tokens that its grammar forbids."""
    if matchers:
        masks = as_tensor([matcher.mask() for matcher in matchers.values()], logits_NV.device)
        forbidden, rows = ~allowed(masks, slice(0, logits_NV.shape[1])), list(matchers)
        logits_NV[rows] = logits_NV[rows].masked_fill(forbidden, -torch.inf)
    return logits_NV


def draw(
    logits_NV: Tensor, temperatures: Sequence[float], sources: Sequence[int], points: list[float]
) -> tuple[list[int], list[float]]:
    """Draws a token for each random number in `points`. Returns the tokens and their log-probs.

    `sources` has the row of logits that each is drawn from. It inverts the cumulative distribution,
    first over blocks and then within one, because a running sum over a whole vocabulary is slow.
    """
    logits_NV = logits_NV.float()
    scaled_NV = logits_NV / logits_NV.new_tensor([t or 1.0 for t in temperatures])[:, None]
    chances_NV = scaled_NV.softmax(-1)
    if padding := -chances_NV.shape[1] % _BLOCK:
        chances_NV = functional.pad(chances_NV, (0, padding))
    chances_NCW = chances_NV.unflatten(1, (-1, _BLOCK))
    masses_NC = chances_NCW.sum(-1)
    if not masses_NC.isfinite().all():
        raise UserError(
            "the model's logits are not finite, so its weights have diverged: "
            "lower the learning rate and fork an earlier checkpoint with run.fork_from"
        )
    sources_P = torch.tensor(sources, device=logits_NV.device)
    points_P1 = torch.tensor(points, dtype=torch.float64, device=logits_NV.device)[:, None]
    blocks_P1, points_P1 = _invert(masses_NC[sources_P], points_P1)
    places_P1, _ = _invert(chances_NCW[sources_P, blocks_P1[:, 0]], points_P1)
    tokens_P = (blocks_P1 * _BLOCK + places_P1)[:, 0]
    if not all(temperatures):
        greedy_N = torch.tensor([not t for t in temperatures], device=logits_NV.device)
        tokens_P = torch.where(greedy_N[sources_P], logits_NV.argmax(-1)[sources_P], tokens_P)
    return tokens_P.tolist(), chances_NV[sources_P, tokens_P].log().tolist()


def _invert(masses_PX: Tensor, points_P1: Tensor) -> tuple[Tensor, Tensor]:
    """Which mass each point from 0 to 1 falls in, and where in that mass, from 0 to 1."""
    edges_PX = functional.pad(masses_PX.cumsum(-1, dtype=torch.float64), (1, 0))
    scaled_P1 = points_P1.clamp(max=_BELOW_ONE) * edges_PX[:, -1:]
    upper_P1 = torch.searchsorted(edges_PX, scaled_P1, right=True)
    low_P1, high_P1 = edges_PX.gather(1, upper_P1 - 1), edges_PX.gather(1, upper_P1)
    return upper_P1 - 1, (scaled_P1 - low_P1) / (high_P1 - low_P1)
