"""A private Ray instance on this machine, and the worker as an actor in it.

`ray` is imported inside functions, because it reads its settings when it is first imported.
"""

import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch

from agent_trainer.cluster.worker import Worker
from agent_trainer.errors import UserError

P = ParamSpec("P")
T = TypeVar("T")

_OBJECT_STORE_BYTES = 2**28  # Only token ids pass through it.


@contextmanager
def local_ray() -> Iterator[None]:
    """Start Ray so that it uses loopback only, and stop it on the way out."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite its name: use 127.0.0.1.
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    # Socket paths under this folder must stay below about 100 bytes.
    short = len(tempfile.gettempdir()) <= 20
    folder = Path(tempfile.mkdtemp(prefix="ray", dir=None if short else "/tmp"))
    # Even with usage stats off, Ray asks cloud metadata addresses where it is running, unless
    # it finds this file in the home folder.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    inherited = {
        "HOME": str(Path.home()),
        "OMP_NUM_THREADS": str(torch.get_num_threads()),  # Ray would give the actor one.
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    try:
        # Ray puts the working folder on its workers' import path, and that is the user's.
        with _home(folder), chdir(folder):
            ray.init(
                address="local",
                include_dashboard=False,
                num_cpus=1,  # Ray starts an idle Python for each CPU that it is told of.
                object_store_memory=_OBJECT_STORE_BYTES,
                runtime_env={"env_vars": inherited},
                logging_level=logging.ERROR,
                _temp_dir=str(folder),
            )
        yield
    finally:
        ray.shutdown()
        if not isinstance(sys.exception(), WorkerDiedError):
            shutil.rmtree(folder, ignore_errors=True)


class WorkerDiedError(UserError):
    """Ray's logs are kept after this one."""


class RayWorker:
    def __init__(self, use_gpu: bool) -> None:
        import ray

        actor: Any = ray.remote(_Actor).options(num_cpus=1, num_gpus=int(use_gpu))
        self._actor = actor.remote(Path.cwd())

    async def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        import ray

        try:
            return await self._actor.run.remote(method, args, kwargs)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError | OSError):
                raise error.cause from error
            raise
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
            logs = ray._private.worker.global_worker.node.get_logs_dir_path()
            raise WorkerDiedError(
                f"the model's process died; Ray's logs are in {logs}. If it ran out of memory, "
                "lower learner.micro_batch_tokens or sampler.cache_mb. The same command resumes"
            ) from error


class _Actor(Worker):
    def __init__(self, working_folder: Path) -> None:
        os.chdir(working_folder)


@contextmanager
def _home(folder: Path) -> Iterator[None]:
    real = str(Path.home())
    os.environ["HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["HOME"] = real
