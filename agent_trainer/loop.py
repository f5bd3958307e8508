"""The training loop."""

import time

from agent_trainer.algo.filters import filter_groups, has_spread
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.samplers import Samplers
from agent_trainer.cluster.worker import Worker
from agent_trainer.record.recorder import Recorder
from agent_trainer.record.step import StepRecord
from agent_trainer.schema import Config
from agent_trainer.scoring import score_groups
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.buffer import Buffer
from agent_trainer.trajectory import Group, Sample


async def train(
    config: Config,
    buffer: Buffer,
    worker: WorkerHandle,
    samplers: Samplers,
    recorder: Recorder,
    done: int,
) -> None:
    """Run the steps after `done`. Step n trains weight version n - 1 into version n."""
    critic = config.algo.critic
    for step in range(done + 1, config.run.steps + 1):
        started = time.perf_counter()
        async with recorder.saving_on_pause(step - 1, buffer):
            batch = await buffer.take()
        sampled = time.perf_counter()

        kept = filter_groups(batch.groups, config.filter)
        async with samplers.making_way():
            samples = await score_groups(
                kept, config.algo, worker, step - 1, derive_seed(config.run.seed, step)
            )
            no_signal = _no_signal(kept, samples, config)
            critic_only = critic is not None and step <= critic.warmup_steps
            result = await worker.call(Worker.update, samples, step, not (no_signal or critic_only))
            if step % config.rollout.publish_every == 0 or recorder.evaluates(step):
                with buffer.changing_weights(step):
                    await samplers.publish(step)

        seconds = {"rollout": sampled - started, "update": time.perf_counter() - sampled}
        record = StepRecord(step, batch, kept, samples, result, no_signal, seconds)
        await recorder.record_step(record, buffer)


def _no_signal(kept: list[Group], samples: list[Sample], config: Config) -> bool:
    """Whether this step learns from differences within groups, and there are none."""
    if config.filter.needs_spread and not any(map(has_spread, kept)):
        return True
    return not config.algo.critic and not any(sample.teaches for sample in samples)
