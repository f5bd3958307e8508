"""The learners and samplers of a run under Ray."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from agent_trainer.cluster.actor import first_result, start_actor
from agent_trainer.cluster.ray_session import WorkerDiedError
from agent_trainer.cluster.reservation import reserve
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import Config
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.model.weights import Checksums
from agent_trainer.sampler.interface import Completion, Request

P = ParamSpec("P")
T = TypeVar("T")

_MAX_DEATHS_IN_A_ROW = 3
_START_SECONDS = 600

_log = logging.getLogger(__name__)


class RayWorkers:
    def __init__(self, config: Config) -> None:
        self._config, reserved = config, reserve(config)
        self._actors = [start_actor(reserved, place) for place in reserved.learners]
        self.samplers = [
            _Sampler(WorkerSettings.of(config), partial(start_actor, reserved, place))
            for place in reserved.samplers
        ]

    async def start(self, meeting_file: Path) -> None:
        await first_result([actor.enter.remote(meeting_file.parent) for actor in self._actors])
        if len(self._actors) > 1:
            await self._introduce(meeting_file)

    async def call(
        self, method: Callable[Concatenate[Worker, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await first_result([a.run.remote(method, args, kwargs) for a in self._actors])

    async def advance(
        self, index: int, requests: dict[int, Request], cancelled: list[int]
    ) -> dict[int, Completion]:
        return await _call(self._actors[index], Worker.advance, requests, cancelled)

    async def close(self) -> None:
        await self.call(Worker.close)
        for sampler in self.samplers:
            await sampler.close()

    async def _introduce(self, meeting_file: Path) -> None:
        meeting: Path | tuple[str, int] = meeting_file
        if port := self._config.cluster.rendezvous_port:
            meeting = await first_result([self._actors[0].listen.remote(port)])
        count = len(self._actors)
        await first_result([a.join.remote(meeting, n, count) for n, a in enumerate(self._actors)])


class _Sampler:
    """A handle on a sampler's actor, which replaces the actor if it dies.

    The new actor gets the latest weights and the unanswered requests. A sampler holds nothing else
    of an episode, so every episode goes on from the reply that it was at.
    """

    def __init__(self, config: WorkerSettings, start: Callable[[], Any]) -> None:
        self._config, self._start, self._actor = config, start, start()
        self._loaded = False
        self._unanswered: dict[int, Request] = {}
        self._unsent: set[int] = set()
        self._deaths = self.restarts = 0

    async def receive(self, version: int, model: str, weights: Path, sums: Checksums) -> None:
        self._latest = version, model, weights, sums
        await self._surviving(lambda: (Worker.receive, version, weights, sums))

    async def advance(
        self, requests: dict[int, Request], cancelled: list[int]
    ) -> dict[int, Completion]:
        self._unanswered |= requests
        self._unsent |= requests.keys()
        for ticket in cancelled:
            self._unanswered.pop(ticket, None)

        def call() -> tuple[Any, ...]:
            new = {t: request for t, request in self._unanswered.items() if t in self._unsent}
            return Worker.advance, new, cancelled

        replies = await self._surviving(call)
        self._unsent.clear()
        for ticket in replies:
            self._unanswered.pop(ticket, None)
            self._deaths = 0
        return replies

    async def close(self) -> None:
        try:
            await _call(self._actor, Worker.close)
        except WorkerDiedError:
            _log.warning("a sampler's process died after its last reply")

    async def _surviving(self, call: Callable[[], tuple[Any, ...]]) -> Any:
        import ray

        while True:
            try:
                if not self._loaded:
                    await self._load()
                return await _call(self._actor, *call())
            except WorkerDiedError as error:
                self._deaths += 1
                if self._deaths >= _MAX_DEATHS_IN_A_ROW:
                    raise WorkerDiedError(
                        f"a sampler died {self._deaths} times without a reply in between: {error}"
                    ) from error
            _log.warning(
                "a sampler's process died: starting another, for its %d unfinished replies too",
                len(self._unanswered),
            )
            ray.kill(self._actor)  # It may only have been out of reach.
            self._actor, self._loaded, self._unsent = self._start(), False, set(self._unanswered)
            self.restarts += 1

    async def _load(self) -> None:
        version, model, weights, sums = self._latest
        try:
            async with asyncio.timeout(_START_SECONDS):
                await first_result([self._actor.enter.remote(weights.parent)])
        except TimeoutError as error:
            raise WorkerDiedError(
                f"a sampler did not start in {_START_SECONDS} s, so its node may be gone. "
                "The same command resumes"
            ) from error
        await _call(self._actor, Worker.load, self._config, model, True)
        await _call(self._actor, Worker.receive, version, weights, sums)
        self._loaded = True


async def _call(actor: Any, method: Callable[..., T], *args: Any) -> T:
    return await first_result([actor.run.remote(method, args, {})])
