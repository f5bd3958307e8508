"""The training loop."""

import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

from agent_trainer import pause
from agent_trainer.algo.filters import advantage_scale, filter_groups, has_reward_variance
from agent_trainer.chat.template import Chat
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.samplers import Samplers
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import Config
from agent_trainer.data.buffer import Batch, Buffer
from agent_trainer.data.state import BufferState
from agent_trainer.errors import UserError
from agent_trainer.evaluation.evaluator import AllFailedError, Evaluation, Evaluator
from agent_trainer.learner.stats import Metrics
from agent_trainer.seeds import derive_seed
from agent_trainer.training.diagnostics import gradient_norms, information
from agent_trainer.training.logbook import Logbook
from agent_trainer.training.profiling import profiling
from agent_trainer.training.saver import Saver
from agent_trainer.training.scoring import Algorithm, scaled, score_groups
from agent_trainer.training.step import StepRecord
from agent_trainer.trajectory import Group, Sample


@dataclass(frozen=True)
class Trainer:
    """The algorithm: it turns one batch into new weights."""

    config: Config
    algorithm: Algorithm
    worker: WorkerHandle
    samplers: Samplers
    chat: Chat | None = None  # For grammars, and to find the reasoning in a reply.

    async def learn(
        self, step: int, batch: Batch, buffer: Buffer, rollout_seconds: float
    ) -> StepRecord:
        """Step n trains weight version n - 1 into version n."""
        config, critic, started = self.config, self.config.algo.critic, time.perf_counter()
        kept = filter_groups(batch.groups, config.filter)
        async with self.samplers.making_way():
            diagnosed, logged = await self._diagnose(step, batch.groups), dict[str, float]()
            samples = await self._score(step, kept, logged)
            samples = scaled(samples, advantage_scale(batch.groups, kept, config.filter))
            no_signal = self._has_no_signal(kept, samples)
            critic_only = critic is not None and step <= critic.warmup_steps
            result = await self.worker.call(
                Worker.update, samples, step, not (no_signal or critic_only)
            )
            if step % config.rollout.publish_every == 0 or config.evaluates(step):
                with buffer.changing_weights(step):
                    await self.samplers.publish(step)
        result.metrics |= diagnosed | logged
        seconds = {"rollout": rollout_seconds, "update": time.perf_counter() - started}
        return StepRecord(step, batch, kept, samples, result, no_signal, seconds)

    async def _score(
        self, step: int, groups: Sequence[Group], logged: dict[str, float] | None = None
    ) -> list[Sample]:
        seed = derive_seed(self.config.run.seed, step)
        return await score_groups(
            groups, self.algorithm, self.worker, step - 1, seed, chat=self.chat, logged=logged
        )

    async def _diagnose(self, step: int, groups: Sequence[Group]) -> Metrics:
        run, settings, metrics = self.config.run, self.config.diagnostics, Metrics()
        if self.chat and _is_due(step, settings.information_every):
            seed = derive_seed(run.seed, "information", step)
            metrics |= await information(groups, settings, self.chat, self.worker, seed)
        if _is_due(step, settings.gradients_every):
            score = partial(self._score, step)
            metrics |= await gradient_norms(groups, settings.gradient_buckets, score, self.worker)
        return metrics

    def _has_no_signal(self, kept: list[Group], samples: list[Sample]) -> bool:
        """Whether to skip the policy update, for lack of samples, reward variance or advantages."""
        algo = self.config.algo
        if not self.algorithm.loss_needs.skips_zero_advantages:
            return not samples
        if (
            algo.has_built_in_advantage
            and self.config.filter.needs_reward_variance
            and not any(map(has_reward_variance, kept))
        ):
            return True
        return not algo.critic and not any(any(sample.advantages) for sample in samples)


def _is_due(step: int, every: int) -> bool:
    """Whether a diagnostic is due. Step 1 counts, to show the weights that RL started from."""
    return every > 0 and (step - 1) % every == 0


@dataclass(frozen=True)
class Training:
    """The steps of a run: each is sampled, learnt from, evaluated, recorded and then saved."""

    trainer: Trainer
    evaluator: Evaluator
    logbook: Logbook
    saver: Saver

    async def begin(self, step: int, buffer: BufferState, worth_saving: bool) -> None:
        """Evaluates, records and saves the starting point: step 0, or the step of a fork."""
        evaluation = await self._evaluate(step) if self.trainer.config.eval_every else None
        self.logbook.record_start(step, evaluation)
        await self.saver.after_start(step, buffer, evaluation, worth_saving)

    async def run(self, buffer: Buffer, done: int) -> None:
        """Runs the steps after `done`."""
        for step in range(done + 1, self.trainer.config.run.steps + 1):
            async with self._profiling(step):
                await self._step(step, buffer)

    async def _step(self, step: int, buffer: Buffer) -> None:
        config, started = self.trainer.config, time.perf_counter()
        async with self.saver.saving_on_stop(step - 1, buffer):
            batch = await buffer.take()
        with pause.finishing_a_step():
            record = await self.trainer.learn(step, batch, buffer, time.perf_counter() - started)
            metrics = self.logbook.record_turns(record, self.trainer.samplers.step_metrics())
            try:
                evaluation = await self._evaluate(step) if config.evaluates(step) else None
            except AllFailedError as error:
                self.logbook.record_metrics(metrics, [])
                await self.saver.save(step, buffer.snapshot(final=True))
                raise UserError(f"step {step} is saved without its evaluation: {error}") from error
            self.logbook.record_step(record, metrics, evaluation)
            await self.saver.after_step(step, buffer, evaluation)

    def _profiling(self, step: int) -> AbstractAsyncContextManager[None]:
        if step != self.trainer.config.log.profile_step:
            return nullcontext()
        return profiling(self.trainer.worker, self.logbook.folder.profile / f"step_{step}")

    async def _evaluate(self, step: int) -> Evaluation:
        config, samplers, started = self.trainer.config, self.trainer.samplers, time.perf_counter()
        with samplers.pool.evaluating(config.eval.capacity_share):
            evaluation = await self.evaluator.run(step)
        if config.lockstep:  # Empty the cache, so that a resumed run rounds the same way.
            await samplers.publish(step)
        evaluation.metrics["time/eval"] = time.perf_counter() - started
        return evaluation
