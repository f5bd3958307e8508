"""How the main process calls the workers, wherever they run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from agent_trainer.cluster.worker import Worker
from agent_trainer.model.weights import Checksums
from agent_trainer.sampler.interface import Completion, Request

P = ParamSpec("P")
T = TypeVar("T")


class SamplerHandle(Protocol):
    """A sampler on a device of its own."""

    restarts: int

    async def receive(self, version: int, model: str, weights: Path, sums: Checksums) -> None:
        """`model` is what it starts from. `weights` and `sums` are from `Worker.export`."""

    async def advance(
        self, requests: dict[int, Request], cancelled: list[int]
    ) -> dict[int, Completion]: ...


class WorkerHandle(Protocol):
    @property
    def samplers(self) -> Sequence[SamplerHandle]:
        """Empty when the learners' devices do the sampling."""

    async def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """On every learner. They all return the same."""

    async def advance(
        self, index: int, requests: dict[int, Request], cancelled: list[int]
    ) -> dict[int, Completion]:
        """On one learner's engine."""
