"""The policy's weights in a run folder: as a whole model, or as an adapter on a base."""

import asyncio
from pathlib import Path

from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import Config
from agent_trainer.model.loading import Tokenizer, has_towers, is_quantised
from agent_trainer.store.adapters import BASE_FOLDER, base_of, is_adapter
from agent_trainer.store.atomic import link_folder
from agent_trainer.store.checkpoints import find_checkpoint
from agent_trainer.store.checksums import has_checksums, write_checksums
from agent_trainer.store.run_folder import RunFolder


class PolicyFiles:
    def __init__(
        self, config: Config, folder: RunFolder, worker: WorkerHandle, tokenizer: Tokenizer
    ) -> None:
        self._config, self._folder = config, folder
        self._worker, self._tokenizer = worker, tokenizer
        self._adapts = config.model.lora.rank > 0
        self._adapter_only = self._adapts and config.model.lora.adapter_only
        self._base = str(folder.base)  # The base model that saved adapters name.
        self._starts_as_base = False

    @property
    def for_samplers(self) -> str:
        """The full model that a sampler loads first, if it has its own copy of the weights."""
        return self._base if self._adapts else str(self._folder.reference)

    async def set_base(self, path: str) -> None:
        """With LoRA, decides where the frozen weights are kept. The learner has loaded `path`."""
        source, own = base_of(path), self._folder.base
        self._starts_as_base = not (self._config.warm_start.steps or is_adapter(path))
        if not self._adapts or source == str(own):
            return
        self._folder.staging.remove(own)
        if self._adapter_only and self._can_be_declared(source):
            self._base = str(Path(source).resolve()) if Path(source).exists() else source
            return
        async with self._folder.staging.folder(own) as draft:
            if has_checksums(source) and not is_adapter(Path(source, "adapter")):
                link_folder(Path(source), draft)
            else:
                await self._worker.call(Worker.save_base, draft)
                self._tokenizer.save_pretrained(draft)
                await asyncio.to_thread(write_checksums, draft)

    async def set_reference(self, inherited: Path | None) -> None:
        """Stores the policy that RL starts from: the current one, or a checkpoint's reference."""
        if not inherited and self._adapts and self._starts_as_base and not self._adapter_only:
            inherited = self._folder.base
        self._folder.staging.remove(self._folder.reference)
        async with self._folder.staging.folder(self._folder.reference) as draft:
            if inherited:
                link_folder(inherited, draft)
            else:
                await self.save(draft, draft if self._adapter_only else draft / "adapter")
                await asyncio.to_thread(write_checksums, draft)

    async def save(self, model: Path, adapter: Path) -> None:
        """Writes the present policy to whichever of the two folders this run keeps."""
        if not self._adapter_only:
            await self._worker.call(Worker.save_model, model)
        if self._adapts:
            await self._worker.call(Worker.save_adapter, adapter, self._base)
        self._tokenizer.save_pretrained(adapter if self._adapter_only else model)

    def link_base(self, checkpoint: Path) -> None:
        """Links the LoRA base into a full checkpoint, so that it can be moved and forked alone."""
        if self._adapts and not self._adapter_only:
            link_folder(self._folder.base, checkpoint / BASE_FOLDER)

    def _can_be_declared(self, source: str) -> bool:
        """Whether an adapter can name `source` as its base, so that the run needs no copy.

        The model must stay where it is, and peft must load it as the learner has it.
        """
        in_a_run = has_checksums(source) or find_checkpoint(Path(source)) is not None
        built_here = Path(source).is_relative_to(self._folder.path)
        return not (in_a_run or built_here or has_towers(source) or is_quantised(source))
