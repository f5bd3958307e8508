"""What episodes ask of a sampler, and what a worker asks of its engine."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from agent_trainer.trajectory import FinishReason, Grammar, Ids

Weights = Iterator[tuple[str, Any]]  # Whole tensors by name: a model's, or only its adapter's.


@dataclass(frozen=True, order=True)
class Request:
    prompt_ids: Ids
    max_tokens: int
    temperature: float  # 0 is greedy.
    seed: int
    stop_ids: Ids
    grammar: Grammar | None = field(default=None, compare=False)  # It limits what can be drawn.
    written: Ids = ()  # The prompt's last ids, if they begin the reply and count in the grammar.


@dataclass(frozen=True)
class Completion:
    ids: Ids
    logprobs: tuple[float, ...]  # At the request's temperature; at 1 when greedy.
    versions: tuple[int, ...]
    finish_reason: FinishReason
    preemptions: int = 0  # How often the engine dropped its keys for lack of room, and began again.
    drafted: int = 0  # Tokens that were guessed ahead and checked,
    accepted: int = 0  # and those of them that the model then drew.


@dataclass
class Work:
    """Sums over some replies, for the metrics."""

    seconds: float = 0.0  # The time for which their engine was at work.
    tokens: int = 0
    preemptions: int = 0
    drafted: int = 0
    accepted: int = 0

    def add(self, completion: Completion) -> None:
        self.tokens += len(completion.ids)
        self.preemptions += completion.preemptions
        self.drafted += completion.drafted
        self.accepted += completion.accepted


class Sampler(Protocol):
    async def generate(self, request: Request) -> Completion: ...


class Engine(Protocol):
    """The model that samples on a worker's device."""

    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        """Take new requests by ticket, work for a short while, and return what finished."""

    def cancel(self, tickets: Collection[int]) -> None:
        """Gives up on these requests. What `advance` still returns for them is ignored."""

    def sleep(self) -> None:
        """Leave the device's memory to the learner until the next `publish`."""

    def publish(self, version: int, weights: Weights | None) -> dict[str, int]:
        """Empty the cache, and take new weights if there are any. Replies in progress go on.

        Returns the checksums of the new weights as the engine has them.
        """

    def close(self) -> None: ...
