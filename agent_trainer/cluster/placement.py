"""One way to call the worker, in this process or in a Ray actor."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from agent_trainer.cluster.worker import Worker
from agent_trainer.errors import UserError
from agent_trainer.model.loading import choose_device
from agent_trainer.schema import Config

P = ParamSpec("P")
T = TypeVar("T")


class WorkerHandle(Protocol):
    async def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T: ...


class _Inline:
    def __init__(self) -> None:
        self._worker = Worker()

    async def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return self._worker.run(method, args, kwargs)


@contextmanager
def place_worker(config: Config) -> Iterator[WorkerHandle]:
    if config.cluster.backend == "inline":
        yield _Inline()
        return
    if importlib.util.find_spec("ray") is None:
        raise UserError("Ray is not installed: install ray, or run with cluster=inline")
    from agent_trainer.cluster.local_ray import RayWorker, local_ray

    with local_ray():
        yield RayWorker(use_gpu=choose_device(config.model.device).type == "cuda")
