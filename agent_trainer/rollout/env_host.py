"""Where an environment runs, and what stops a call that hangs."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, chdir, contextmanager, suppress
from functools import cache
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerContext
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from agent_trainer.errors import UserError, one_line
from agent_trainer.rollout.env_adapter import Abilities, EnvAdapter
from agent_trainer.schema import EnvConfig

P = ParamSpec("P")
T = TypeVar("T")

_GRACE_SECONDS = 3.0  # For a call whose episode was cancelled, so that close() can follow it.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class EnvError(Exception):
    """The environment raised or died. This fails one episode."""


class EnvTimeoutError(EnvError):
    def __init__(self, method: str, seconds: float) -> None:
        super().__init__(f"{method}() took over {seconds:g} s (rollout.env_timeout_seconds)")


class Env:
    """An environment in this process. A timer signal interrupts a call that takes too long."""

    abilities: Abilities

    def __init__(self, config: EnvConfig, timeout: float) -> None:
        self._adapter, self._timeout = EnvAdapter(config), timeout

    async def call(
        self, method: Callable[Concatenate[EnvAdapter, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            with _alarm(self._timeout):
                return _guarded(self._adapter, method, args, kwargs)
        except _Alarm:
            raise EnvTimeoutError(method.__name__, self._timeout) from None


class _ThreadEnv(Env):
    """One that waits for other programs, under time limits of its own. Calls queue for a core."""

    _threads = ThreadPoolExecutor(_CORES)
    _last: Future[Any] | None = None

    async def call(
        self, method: Callable[Concatenate[EnvAdapter, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def work(earlier: list[Future[Any]]) -> T:
            wait([one for one in earlier if not one.cancelled()])  # If its episode was cancelled.
            return _guarded(self._adapter, method, args, kwargs)

        self._last = self._threads.submit(work, [self._last] if self._last else [])
        answer = asyncio.wrap_future(self._last)
        return await (asyncio.shield(answer) if method is EnvAdapter.close else answer)


@cache
def _fork_server() -> ForkServerContext:
    context = multiprocessing.get_context("forkserver")
    # Each process runs the main script's imports again, unless the server already has them.
    context.set_forkserver_preload([__name__, "agent_trainer.cli", "envs.sokoban"])
    with chdir(Path(__file__).parents[2]):  # It imports from its working folder first.
        forkserver.ensure_running()
    return context


class _ProcessEnv(Env):
    """An environment in its own process: it may block without holding up the other episodes."""

    def __init__(self, config: EnvConfig, timeout: float) -> None:
        self._timeout = timeout
        context = _fork_server()
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, config))
        self._process.start()
        far_end.close()
        self.usable = True
        self._abandoned = False

    async def call(
        self, method: Callable[Concatenate[EnvAdapter, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        self.usable = False  # Until it has answered.
        try:
            self._pipe.send((method, args, kwargs))
            if not await self._answered(self._timeout):
                raise EnvTimeoutError(method.__name__, self._timeout)
            result = self._pipe.recv()
        except (EOFError, OSError) as error:
            raise EnvError(f"the environment's process died in {method.__name__}()") from error
        except asyncio.CancelledError:
            self._abandoned = True
            raise
        self.usable = True
        if isinstance(result, Exception):
            raise result
        return result

    async def settle(self) -> None:
        """Wait briefly for an answer that nobody wants any more."""
        abandoned, self._abandoned = self._abandoned, False
        if abandoned and await self._answered(min(self._timeout, _GRACE_SECONDS)):
            with suppress(EOFError, OSError):  # It died, and so stays unusable.
                self._pipe.recv()
                self.usable = True

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    async def _answered(self, seconds: float) -> bool:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._pipe.fileno(), readable.set)
        timer = loop.call_later(seconds, readable.set)
        try:
            await readable.wait()
        finally:
            timer.cancel()
            loop.remove_reader(self._pipe.fileno())
        return self._pipe.poll()


class EnvHost:
    """Lends a new environment to each episode. Processes are kept for the next episode."""

    abilities: Abilities

    def __init__(self, config: EnvConfig, timeout: float) -> None:
        self.name, self._config, self._timeout = config.name, config, timeout
        self._idle: list[_ProcessEnv] = []

    async def __aenter__(self) -> "EnvHost":
        env = Env(self._config, self._timeout)
        try:
            self.abilities = await env.call(EnvAdapter.open)
            await env.call(EnvAdapter.close)
        except EnvError as error:
            raise UserError(f"cannot build the environment {self.name}: {error}") from error
        return self

    async def __aexit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().kill()

    async def preflight(self) -> None:
        if "preflight" not in self.abilities.methods:
            return
        try:
            async with self.lend() as env:
                await env.call(EnvAdapter.preflight)
        except EnvError as error:
            reason = str(error).removeprefix("preflight() raised ")
            raise UserError(f"the preflight of {self.name} failed: {reason}") from error

    def require(self, method: str, purpose: str, fix: str) -> None:
        if method not in self.abilities.methods:
            raise UserError(f"{purpose} needs {method}(), which {self.name} does not have: {fix}")

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Env]:
        kind = _ThreadEnv if self.abilities.in_thread else Env
        kind = _ProcessEnv if self.abilities.own_process else kind
        env = self._idle.pop() if self._idle else kind(self._config, self._timeout)
        try:
            env.abilities = await env.call(EnvAdapter.open)
            yield env
        finally:
            await self._take_back(env)

    async def _take_back(self, env: Env) -> None:
        try:
            if isinstance(env, _ProcessEnv):
                await env.settle()
            if not isinstance(env, _ProcessEnv) or env.usable:
                await env.call(EnvAdapter.close)
        finally:
            if isinstance(env, _ProcessEnv) and env.usable:
                self._idle.append(env)
            elif isinstance(env, _ProcessEnv):
                env.kill()


def _guarded(adapter: EnvAdapter, method: Callable[..., T], args: Any, kwargs: Any) -> T:
    try:
        return method(adapter, *args, **kwargs)
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        raise EnvError(f"{method.__name__}() raised {one_line(error)}") from error


class _Alarm(BaseException):
    """Not an Exception, so that an environment's own `except Exception` lets it pass."""


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Only it gets signals.
        yield
        return

    def ring(*_: object) -> None:
        raise _Alarm

    previous = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _serve(pipe: Connection, config: EnvConfig) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C and ends us.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    adapter = EnvAdapter(config)
    while True:
        try:
            method, args, kwargs = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(_guarded(adapter, method, args, kwargs))
        except (EnvError, UserError) as error:
            pipe.send(error)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
