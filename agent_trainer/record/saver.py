"""Writing checkpoints, and dropping those that are no longer wanted."""

import asyncio
from pathlib import Path

from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.identity import training_settings
from agent_trainer.model.loading import Tokenizer
from agent_trainer.schema import Config
from agent_trainer.sources.state import BUFFER_FILE, BufferState
from agent_trainer.store.atomic import link_folder
from agent_trainer.store.checkpoints import State, best_checkpoint, list_checkpoints, surplus
from agent_trainer.store.checksums import write_checksums
from agent_trainer.store.run_folder import RunFolder


class Saver:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        worker: WorkerHandle,
        tokenizer: Tokenizer,
        problems: dict[str, dict[str, int]],
    ) -> None:
        self._config, self._folder, self._worker = config, folder, worker
        self._tokenizer, self._problems = tokenizer, problems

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
            await self._save_model(draft / "model")
            await self._worker.call(Worker.save_learner, draft)
            state.write(draft)
            await asyncio.to_thread(write_checksums, draft)
            if warm_start_step is None:  # So that a checkpoint can be moved and forked alone.
                link_folder(self._folder.reference, draft / "reference")  # With its own checksums.
            await asyncio.to_thread(buffer.write, draft)  # Unlisted, as `save_again` replaces it.
        self._folder.write_bank(buffer.bank_lines())
        prune(self._folder)

    async def save_again(self, step: int, buffer: BufferState) -> None:
        """For groups that came after that step, which may have a checkpoint already."""
        folder = self._folder.path / "checkpoints" / f"step_{step}"
        if folder.exists():
            self._folder.staging.write(folder / BUFFER_FILE, [buffer.as_json()])
        else:
            await self.save(step, buffer)

    async def set_reference(self, inherited: Path | None) -> None:
        """Keep the model that RL starts from: the present weights, or a checkpoint's reference."""
        self._folder.staging.remove(self._folder.reference)
        async with self._folder.staging.folder(self._folder.reference) as draft:
            if inherited:
                link_folder(inherited, draft)
            else:
                await self._save_model(draft)
                await asyncio.to_thread(write_checksums, draft)

    def is_best(self, eval_success: float | None) -> bool:
        if eval_success is None:
            return False
        best = best_checkpoint(list_checkpoints(self._folder.path))
        return not best or eval_success > (best.state.eval_success or 0)

    async def _save_model(self, folder: Path) -> None:
        await self._worker.call(Worker.save_model, folder)
        self._tokenizer.save_pretrained(folder)


def prune(folder: RunFolder) -> None:
    """By the config that the folder was last trained under."""
    keep_last = (folder.read_config() or {})["run"]["keep_last"]
    for checkpoint in surplus(list_checkpoints(folder.path), keep_last):
        folder.staging.remove(checkpoint.folder)
