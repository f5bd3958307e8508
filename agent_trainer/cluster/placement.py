"""Starts the workers, in this process or in Ray actors."""

import asyncio
import importlib.util
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from agent_trainer import console
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError
from agent_trainer.hosting.driver import Driver
from agent_trainer.model.loading import choose_device
from agent_trainer.sampler.interface import Completion, Request

P = ParamSpec("P")
T = TypeVar("T")


class _Inline:
    samplers = ()

    def __init__(self, worker: Worker, thread: Executor | None) -> None:
        """Given a `thread`, calls run in it and leave the event loop free."""
        self._worker, self._thread = worker, thread

    async def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if self._thread is None:
            return self._worker.run(method, args, kwargs)
        return await asyncio.wrap_future(
            self._thread.submit(self._worker.run, method, args, kwargs)
        )

    async def advance(
        self, index: int, requests: dict[int, Request], cancelled: list[int]
    ) -> dict[int, Completion]:
        return await self.call(Worker.advance, requests, cancelled)


def check_installed(config: Config) -> None:
    if config.cluster.backend == "ray" and importlib.util.find_spec("ray") is None:
        raise UserError("Ray is not installed: install ray, or run with cluster=inline")
    if config.sampler.backend == "vllm" and importlib.util.find_spec("vllm") is None:
        raise UserError(
            "vLLM is not installed: install the extra named vllm, which make setup-gpu does "
            "in a checkout, or choose sampler=native"
        )


@asynccontextmanager
async def place_workers(config: Config, meeting_file: Path) -> AsyncIterator[WorkerHandle]:
    """Starts the run's workers, and yields the handle through which to call them.

    Several learners find each other through `meeting_file`, a new path that all can reach.
    """
    check_installed(config)
    if config.cluster.backend == "inline":
        worker = Worker(choose_device(config.model.device).type)
        # The loop is shared when it also serves the gateway, or when the caller runs it.
        shares_loop = config.outside or Driver.of_running_loop() is None
        with closing(worker), ThreadPoolExecutor(1) as thread:
            yield _Inline(worker, thread if shares_loop else None)
        return
    from agent_trainer.cluster.ray_session import open_ray
    from agent_trainer.cluster.ray_workers import RayWorkers

    if config.cluster.learners == 1 and not (config.cluster.samplers or config.cluster.address):
        console.say(
            "Starting Ray. On one device, cluster=inline does without it and starts sooner."
        )
    with open_ray(config.cluster):
        workers = RayWorkers(config)
        await workers.start(meeting_file)
        yield workers
        await workers.close()  # After a failure, the engines end with their actors instead.
