"""A worker as a Ray actor. `ray` is imported inside functions, as in `ray_session`."""

import asyncio
import os
import socket
from pathlib import Path
from typing import Any

from torch import distributed

from agent_trainer.cluster.machine import default_threads
from agent_trainer.cluster.ray_session import WorkerDiedError
from agent_trainer.cluster.reservation import Place, Reservation
from agent_trainer.cluster.worker import Worker
from agent_trainer.errors import UserError, one_line
from agent_trainer.model.sharding import Ranks

_GRACE_SECONDS = 3  # For the other learners to report, once one has failed.


def start_actor(reserved: Reservation, place: Place) -> Any:
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    on_node = sum(other.node == place.node for other in reserved.learners + reserved.samplers)
    threads = max(1, default_threads() // on_node)  # Ray would give one.
    kind = _SamplerActor if place in reserved.samplers else _Actor
    actor: Any = ray.remote(kind).options(
        num_cpus=1,
        num_gpus=place.gpus,
        scheduling_strategy=PlacementGroupSchedulingStrategy(reserved.group, place.bundle),
        runtime_env={"env_vars": {"OMP_NUM_THREADS": str(threads)}},
    )
    return actor.remote("cuda" if place.gpus else "cpu", Path.cwd())


async def first_result(calls: list[Any]) -> Any:
    """Awaits the calls on all learners, and returns the first one's result.

    When one learner fails the others do too, so this raises the error that caused the rest.
    """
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
        """Opens the learners' rendezvous port on this node's Ray address, and returns both.

        torch alone would listen on all interfaces.
        """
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


class _SamplerActor(_Actor):
    """An `_Actor` with a name of its own, for process lists and Ray's logs."""
