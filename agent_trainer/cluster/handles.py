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
        """Loads the weights that `Worker.export` wrote, and checks them against `sums`.

        `model` is the model that the sampler starts from.
        """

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
        """Calls a `Worker` method on every learner. They all return the same result."""

    async def advance(
        self, index: int, requests: dict[int, Request], cancelled: list[int]
    ) -> dict[int, Completion]:
        """Calls `Worker.advance` on the one learner of this index."""
