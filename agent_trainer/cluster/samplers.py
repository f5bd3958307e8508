"""The run's engines, and how the learner's weights reach them."""

import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from agent_trainer.cluster.agreement import check_agreement
from agent_trainer.cluster.handles import SamplerHandle, WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.concurrency import together
from agent_trainer.config.schema import Config
from agent_trainer.model.weights import Checksums
from agent_trainer.sampler.interface import Work
from agent_trainer.sampler.pool import SamplerPool
from agent_trainer.sampler.queue import Advance, QueuedSampler
from agent_trainer.store.atomic import explaining
from agent_trainer.trajectory import Ids


def sampler_pool(config: Config, worker: WorkerHandle) -> SamplerPool:
    colocated = range(0, config.cluster.learners, config.sampler.tensor_parallel)
    calls: list[Advance] = [sampler.advance for sampler in worker.samplers]
    calls = calls or [partial(worker.advance, index) for index in colocated]
    engines = list(map(QueuedSampler, calls))
    return SamplerPool(engines, config.sampler.max_batch_replies, config.lockstep)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


class Samplers:
    def __init__(self, config: Config, worker: WorkerHandle, model: str, scratch: Path) -> None:
        """A sampler with its own copy starts from `model`. `scratch` is a new path for weights."""
        self._config, self._worker, self._model, self._scratch = config, worker, model, scratch
        self.pool = sampler_pool(config, worker)
        self._drain = not config.rollout.continue_replies
        self._sums: Checksums = {}

    def step_metrics(self) -> dict[str, float | None]:
        """The samplers' metrics since the last call. Restarts count from the process's start."""
        done, training = [e.work for e in self.pool.engines], self.pool.take_training_work()
        for engine in self.pool.engines:
            engine.work = Work()
        preemptions = sum(work.preemptions for work in done)
        is_vllm = self._config.sampler.backend == "vllm"
        rate = sum(work.tokens / work.seconds for work in done if work.seconds)
        return {
            "sampler/restarts": sum(sampler.restarts for sampler in self._worker.samplers),
            "sampler/preemptions": preemptions if is_vllm else None,
            "sampler/draft_acceptance": _share(training.accepted, training.drafted),
            "sampler/drafted_share": None
            if is_vllm
            else _share(training.accepted, training.tokens),
            "time/sampled_tokens_per_second": rate or None,
        }

    async def start(self, version: int, probe: Ids, stop_ids: Ids) -> None:
        """Publishes the first weights, and checks that samplers with a copy match the learner.

        `probe` is the prompt that the check samples from.
        """
        await self.publish(version)
        if self._config.sampler_has_copy:
            await check_agreement(self._config, self.pool.engines, self._worker, probe, stop_ids)
            await self.publish(version)

    @asynccontextmanager
    async def making_way(self) -> AsyncIterator[None]:
        """Pauses engines on the learners' devices for an update and its `publish`. Others go on."""
        async with AsyncExitStack() as stack:
            engines = () if self._worker.samplers else self.pool.engines
            await together(stack.enter_async_context(e.paused(self._drain)) for e in engines)
            yield

    async def publish(self, version: int) -> None:
        """Gives every engine the learner's weights. Repeating a version only empties the caches."""
        previous = self.pool.version
        if not self._worker.samplers:
            await self._worker.call(Worker.publish, version, self._model)
        else:
            if version != previous:
                with explaining(folder := self._scratch / str(version)):
                    self._sums = await self._worker.call(Worker.export, folder)
            pairs = zip(self.pool.engines, self._worker.samplers, strict=True)
            await together(self._send(engine, sampler, version) for engine, sampler in pairs)
            if previous not in (-1, version):  # The latest stay, for a replacement actor.
                shutil.rmtree(self._scratch / str(previous))
        self.pool.version = version

    async def _send(self, engine: QueuedSampler, sampler: SamplerHandle, version: int) -> None:
        async with engine.paused(self._drain):
            await sampler.receive(version, self._model, self._scratch / str(version), self._sums)
