"""The workers as Ray actors. `ray` is imported inside functions, as in `ray_session`."""

import asyncio
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import distributed

from agent_trainer.cluster.ray_session import WorkerDiedError
from agent_trainer.cluster.reservation import reserve
from agent_trainer.cluster.worker import Worker
from agent_trainer.errors import UserError, one_line
from agent_trainer.model.sharding import Ranks
from agent_trainer.sampler.interface import Completion, Request
from agent_trainer.schema import Config

P = ParamSpec("P")
T = TypeVar("T")

_GRACE_SECONDS = 3  # For the other learners to report, once one has failed.


class RayWorkers:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._actors: list[Any] = []

    async def start(self, meeting_file: Path) -> None:
        import ray
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        reserved = reserve(self._config)
        nodes = [node for node, _ in reserved.places]
        for node, bundle in reserved.places:
            threads = max(1, torch.get_num_threads() // nodes.count(node))  # Ray would give one.
            actor: Any = ray.remote(_Actor).options(
                num_cpus=1,
                num_gpus=int(reserved.device == "cuda"),
                scheduling_strategy=PlacementGroupSchedulingStrategy(reserved.group, bundle),
                runtime_env={"env_vars": {"OMP_NUM_THREADS": str(threads)}},
            )
            self._actors.append(actor.remote(reserved.device, Path.cwd()))
        await _first([actor.enter.remote(meeting_file.parent) for actor in self._actors])
        if len(nodes) > 1:
            await self._introduce(meeting_file)

    async def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await _first([actor.run.remote(method, args, kwargs) for actor in self._actors])

    async def advance(self, index: int, requests: dict[int, Request]) -> dict[int, Completion]:
        return await _first([self._actors[index].run.remote(Worker.advance, (requests,), {})])

    async def _introduce(self, meeting_file: Path) -> None:
        meeting: Path | tuple[str, int] = meeting_file
        if port := self._config.cluster.rendezvous_port:
            meeting = await _first([self._actors[0].listen.remote(port)])
        count = len(self._actors)
        await _first([a.join.remote(meeting, n, count) for n, a in enumerate(self._actors)])


async def _first(calls: list[Any]) -> Any:
    """The first call's result. When one learner fails the others do too, so look for the cause."""
    import ray

    tasks = [asyncio.ensure_future(call) for call in calls]
    _, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    if pending:
        await asyncio.wait(pending, timeout=_GRACE_SECONDS)
    errors = [error for task in tasks if not task.cancel() and (error := task.exception())]
    for error in errors:
        if isinstance(error, ray.exceptions.RayActorError | ray.exceptions.OutOfMemoryError):
            logs = ray._private.worker.global_worker.node.get_logs_dir_path()
            raise WorkerDiedError(
                f"the model's process died; Ray's logs are in {logs}. If it ran out of memory, "
                "lower learner.micro_batch_tokens or sampler.cache_mb. The same command resumes"
            ) from error
    for error in errors:
        if isinstance(cause := getattr(error, "cause", None), UserError | OSError):
            raise cause from error
    if errors:
        raise errors[0]
    return tasks[0].result()


class _Actor(Worker):
    def __init__(self, device: str, working_folder: Path) -> None:
        super().__init__(device)
        self._working_folder = working_folder
        self._listener: int | None = None

    def enter(self, run_folder: Path) -> None:
        for folder in (self._working_folder, run_folder):
            if not folder.is_dir():
                raise UserError(
                    f"the node {socket.gethostname()} does not have {folder}: keep the working "
                    "folder and run.dir on a file system that all nodes share"
                )
        os.chdir(self._working_folder)

    def listen(self, port: int) -> tuple[str, int]:
        """On this node's address in Ray. torch alone would listen on all interfaces."""
        import ray

        address = (ray.util.get_node_ip_address(), port)
        try:
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            self._listener = socket.create_server(address, family=family).detach()
        except OSError as error:
            raise UserError(f"cannot use cluster.rendezvous_port={port}: {error}") from error
        return address

    def join(self, meeting: Path | tuple[str, int], index: int, count: int) -> None:
        store: distributed.Store
        try:
            if isinstance(meeting, Path):
                store = distributed.FileStore(str(meeting), count)
            else:
                store = distributed.TCPStore(
                    *meeting, count, is_master=index == 0, master_listen_fd=self._listener
                )
            self._ranks = Ranks.join(store, index, count, self._device.type)
        except RuntimeError as error:
            raise UserError(
                "the learners cannot reach each other: check cluster.interface, and set "
                "cluster.rendezvous_port if the run folder's file system has no locks. "
                f"{one_line(error)[:300]}"
            ) from error
