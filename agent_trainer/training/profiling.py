"""`log.profile_step`: a trace of one step, for Perfetto."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from agent_trainer import console
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.store.atomic import explaining


@asynccontextmanager
async def profiling(worker: WorkerHandle, folder: Path) -> AsyncIterator[None]:
    """Profiles the block. Each learner writes a trace file, which includes its sampling."""
    await worker.call(Worker.start_profile)
    try:
        yield
    finally:
        with explaining(folder):
            await worker.call(Worker.end_profile, folder)
    console.say(f"The profile is in {console.shown(folder)}. Perfetto opens its files.")
