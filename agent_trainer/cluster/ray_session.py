"""A private Ray instance on this machine, or a connection to the user's cluster.

`ray` is imported inside functions, because it reads its settings when it is first imported.
"""

import logging
import os
import secrets
import shlex
import shutil
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from agent_trainer.config.schema import ClusterConfig
from agent_trainer.environment_variables import (
    LIBRARY_DEFAULTS,
    LOOPBACK_INTERFACE,
    WAITING_VARIABLES,
    variables,
)
from agent_trainer.errors import UserError, one_line

_OBJECT_STORE_BYTES = 2**28  # Only token ids pass through the object store.
_CONNECT_SECONDS = 20
_PRIVATE_TOKEN = secrets.token_hex(32)  # Ray keeps the first one that a process gives it.
_PASSED_ON = (
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "VLLM_LOGGING_LEVEL",
    *LIBRARY_DEFAULTS,
    *WAITING_VARIABLES,
)
_TAKEN = (
    "this process is already connected to Ray, and Ray allows it one connection: wait for the "
    "other run or call ray.shutdown(), or add cluster=inline"
)

_in_use = threading.Lock()


class WorkerDiedError(UserError):
    """A worker's process died. After this error, a private Ray instance's logs are kept."""


@contextmanager
def open_ray(config: ClusterConfig) -> Iterator[None]:
    """Starts a private Ray instance, or joins the cluster at `cluster.address`.

    On the way out, a private instance is stopped. A joined cluster only loses our actors.
    """
    if not _in_use.acquire(blocking=False):
        raise UserError(_TAKEN)
    try:
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            raise UserError(_TAKEN)
        head = _reach(config.address) if config.address else "127.0.0.1"
        with variables(_ray_variables(config, head)), _session(config, head):
            yield
    finally:
        _in_use.release()


def _ray_variables(config: ClusterConfig, head: str) -> dict[str, str]:
    values = {"RAY_USAGE_STATS_ENABLED": "0"}
    if head == "127.0.0.1":
        values["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Despite its name: use 127.0.0.1.
    if config.address is None:
        values["RAY_AUTH_TOKEN"] = os.environ.get("RAY_AUTH_TOKEN", _PRIVATE_TOKEN)
        values["RAY_worker_niceness"] = "0"  # Or clients and environments here starve the model.
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & {*values, *os.environ}:
        values["RAY_AUTH_MODE"] = "token"
    return values


@contextmanager
def _session(config: ClusterConfig, head: str) -> Iterator[None]:
    import ray

    if head == "127.0.0.1":  # Ray has read the variable already if vLLM, say, imported it first.
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    # Socket paths under this folder must stay below about 100 bytes.
    short = len(tempfile.gettempdir()) <= 20
    folder = Path(tempfile.mkdtemp(prefix="ray", dir=None if short else "/tmp"))
    runtime: dict[str, Any] = {"env_vars": _actor_variables(config, ip_address(head).is_loopback)}
    if (quoted := shlex.quote(sys.executable)) != sys.executable:  # Ray hands it to a shell as is.
        runtime["py_executable"] = quoted
    options = {"runtime_env": runtime, "logging_level": logging.ERROR}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with chdir(folder):  # Ray would put the user's working folder on its workers' import path.
            if config.address is None:
                _start_private(folder, config.learners + config.samplers, options)
            else:
                _join(config.address, options)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own raises a mere SystemExit.
        yield
    finally:
        ray.shutdown()
        if config.address or not isinstance(sys.exception(), WorkerDiedError):
            shutil.rmtree(folder, ignore_errors=True)


def _start_private(folder: Path, actors: int, options: dict[str, Any]) -> None:
    import ray

    # Even with usage stats off, Ray asks cloud metadata addresses where it is running, unless
    # it finds this file in the home folder.
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    # What pip installed with --user must still be found under that other home.
    with variables({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=actors,  # Ray starts an idle Python for each CPU that it is told of.
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=str(folder),
            **options,
        )


def _join(address: str, options: dict[str, Any]) -> None:
    import ray

    try:
        ray.init(address, **options)
    except (ray.exceptions.RayError, OSError, RuntimeError, ValueError) as error:
        raise UserError(
            f"cannot join the Ray cluster at {address}: run on one of its nodes, with its versions "
            f"of Ray and Python and its token in RAY_AUTH_TOKEN. {one_line(error)[:300]}"
        ) from error


def _reach(address: str) -> str:
    """Checks that the head answers, and returns its IP. Ray would retry a dead one for minutes."""
    host, _, port = address.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as peer:
            return peer.getpeername()[0]
    except OSError as error:
        raise UserError(
            f"nothing answers at cluster.address={address} ({error}): give the host and port of "
            "a running Ray head, or null to start Ray on this machine"
        ) from error


def _actor_variables(config: ClusterConfig, on_loopback: bool) -> dict[str, str]:
    values = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    if interface := config.interface or (LOOPBACK_INTERFACE if on_loopback else None):
        values |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return values | {"HOME": str(Path.home()), "PYTHONPATH": path}
