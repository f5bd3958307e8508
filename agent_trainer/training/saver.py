"""Writing checkpoints, and dropping those that are no longer wanted."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from agent_trainer import pause
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.identity import training_settings
from agent_trainer.config.schema import Config
from agent_trainer.data.arrivals import forget_arrivals
from agent_trainer.data.buffer import Buffer
from agent_trainer.data.state import BUFFER_FILE, BufferState
from agent_trainer.evaluation.evaluator import Evaluation
from agent_trainer.store.atomic import link_folder
from agent_trainer.store.checkpoints import State, best_checkpoint, list_checkpoints, surplus
from agent_trainer.store.checksums import write_checksums
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.training.policy_files import PolicyFiles


class Saver:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        worker: WorkerHandle,
        policy: PolicyFiles,
        problems: dict[str, dict[str, int]],
    ) -> None:
        self._config, self._folder, self._worker = config, folder, worker
        self._policy, self._problems = policy, problems
        self._saved_before = BufferState()

    async def after_start(
        self, step: int, buffer: BufferState, evaluation: Evaluation | None, worth_saving: bool
    ) -> None:
        due = worth_saving and self._config.run.save_every > 0
        await self._save_if_needed(step, lambda _: buffer, _success(evaluation), due)

    async def after_step(self, step: int, buffer: Buffer, evaluation: Evaluation | None) -> None:
        """Saves if that is due. Raises `Paused` afterwards, if a pause was asked for."""
        run, success = self._config.run, _success(evaluation)
        due = run.is_due(step, run.save_every) or (run.save_every > 0 and self._is_best(success))
        await self._save_if_needed(step, buffer.snapshot, success, due)

    @asynccontextmanager
    async def saving_on_stop(self, done: int, buffer: Buffer) -> AsyncIterator[None]:
        """Wraps the wait for a batch. On a pause or Ctrl-C, it saves the steps that are `done`."""
        before = buffer.state  # As a checkpoint of that step would have it.
        try:
            yield
        except pause.Paused:
            await self._save_again(done, buffer.snapshot(final=True))
            raise
        except asyncio.CancelledError:
            if done and pause.was_interrupted():
                state = buffer.snapshot(final=True) if self._config.outside else before
                buffer.close()
                await self._save_again(done, state)
            raise

    async def save(
        self,
        step: int,
        buffer: BufferState,
        eval_success: float | None = None,
        warm_start_step: int | None = None,
    ) -> None:
        every = self._config.run.keep_every
        state = State(
            step,
            warm_start_step,
            self._problems,
            eval_success,
            training_settings(self._config),
            permanent=warm_start_step is None and (step == 0 or (every > 0 and step % every == 0)),
        )
        async with self._folder.staging.folder(
            self._folder.path / "checkpoints" / state.name
        ) as draft:
            await self._policy.save(draft / "model", draft / "adapter")
            await self._worker.call(Worker.save_learner, draft)
            state.write(draft)
            await asyncio.to_thread(write_checksums, draft)
            if warm_start_step is None:  # So that a checkpoint can be moved and forked alone.
                link_folder(self._folder.reference, draft / "reference")  # With its own checksums.
            self._policy.link_base(draft)
            # Written after the checksums, since `_save_again` may replace it.
            await asyncio.to_thread(buffer.write, draft)
        self._folder.write_bank(buffer.bank_lines())
        prune(self._folder, self._config.run.keep_last)
        # The journal still reaches back to the checkpoint before, in case this one gets damaged.
        forget_arrivals(self._folder.path, self._saved_before)
        self._saved_before = buffer

    async def _save_again(self, step: int, buffer: BufferState) -> None:
        """Saves `step`, or only its buffer, with any newer groups, if it has a checkpoint."""
        folder = self._folder.path / "checkpoints" / f"step_{step}"
        if folder.exists():
            self._folder.staging.write(folder / BUFFER_FILE, [buffer.as_json()])
        else:
            await self.save(step, buffer)

    def _is_best(self, eval_success: float | None) -> bool:
        if eval_success is None:
            return False
        best = best_checkpoint(list_checkpoints(self._folder.path))
        return not best or eval_success > (best.state.eval_success or 0)

    async def _save_if_needed(
        self, step: int, buffer: Callable[[bool], BufferState], success: float | None, due: bool
    ) -> None:
        last, pausing = step >= self._config.run.steps, pause.requested.is_set()
        if due or last or pausing:
            await self.save(step, buffer(last or pausing), success)
        if pausing and not last:
            raise pause.Paused


def _success(evaluation: Evaluation | None) -> float | None:
    """The success rate that picks the best checkpoint, or None if any episode failed."""
    if evaluation is None or evaluation.metrics["eval/failed_episodes"]:
        return None
    return evaluation.metrics["eval/success"]


def prune(folder: RunFolder, keep_last: int) -> None:
    for checkpoint in surplus(list_checkpoints(folder.path), keep_last):
        folder.staging.remove(checkpoint.folder)
