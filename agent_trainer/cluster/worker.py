"""One device's learner or sampler, or both, which then take turns on it."""

import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from agent_trainer.cluster.engines import outgoing_weights, start_native, start_vllm
from agent_trainer.cluster.machine import default_threads, free_bytes
from agent_trainer.cluster.spinning import SpinGuard
from agent_trainer.cluster.update_memory import LEAST_TOKENS, Shape, UpdateMemory
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.errors import UserError, os_errors
from agent_trainer.learner.learner import Learner, LearnerSettings, Passes
from agent_trainer.learner.networks import recompute_activations
from agent_trainer.learner.stats import Metrics, UpdateResult
from agent_trainer.model import adapter_files
from agent_trainer.model.allocator import release_freed_memory, reuse_freed_memory
from agent_trainer.model.arithmetic import peak_flops
from agent_trainer.model.experts import follow_autocast
from agent_trainer.model.loading import CausalLM, load_model
from agent_trainer.model.lora import add_adapter
from agent_trainer.model.sharding import ALONE, Ranks
from agent_trainer.model.trial import enable_trees
from agent_trainer.model.weights import (
    Checksums,
    Weights,
    frozen_weights,
    plain_weights,
    save_model,
    summed,
)
from agent_trainer.sampler.interface import Completion, Engine, Request
from agent_trainer.sampler.local import LocalEngine
from agent_trainer.sampler.transfer import check_arrival, read_weights, write_weights
from agent_trainer.store.adapters import is_adapter
from agent_trainer.trajectory import Sample

T = TypeVar("T")


_ASSUMED_FREE_BYTES = {"cpu": 6e9, "cuda": 16e9}


class Worker:
    """Holds the model on one device, and trains it, samples from it, or both.

    With several learners, `advance` goes to one worker and every other call to all of them.
    """

    def __init__(self, device: str, ranks: Ranks = ALONE) -> None:
        self._device, self._ranks = torch.device(device), ranks
        self._engine: Engine | None = None  # None where sampling is another worker's job.
        self._version: int | None = None
        self._no_trees: str | None = None
        self._profile: torch.profiler.profile | None = None
        self._made_deterministic = False
        self._spin_guard = SpinGuard()
        weakref.finalize(self, self._spin_guard.stop)

    def run(self, method: Callable[..., T], args: Any, kwargs: Any) -> T:
        """Every call from outside comes through here."""
        try:
            with os_errors(), self._named_in_profile(method.__name__):
                return method(self, *args, **kwargs)
        except torch.OutOfMemoryError as error:
            raise UserError(
                "the GPU ran out of memory: set learner.recompute_activations=true, or lower "
                "learner.micro_batch_tokens, sampler.cache_mb or sampler.max_batch_replies, or "
                "raise cluster.learners. Then give the command again to resume"
            ) from error

    def load(
        self, config: WorkerSettings, path: str, samples_only: bool = False
    ) -> tuple[str, str | None]:
        """Loads the model. Returns the device, and why prefix trees cannot serve, or None."""
        self._config, self._version = config, None
        torch.set_num_threads(config.threads or default_threads())
        self._spin_guard.start()
        if self._device.type == "cpu":
            reuse_freed_memory()
        elif config.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            self._made_deterministic |= not torch.are_deterministic_algorithms_enabled()
            torch.use_deterministic_algorithms(True)
        self._engine, self._learns = None, config.trains and not samples_only
        if not self._learns:
            self._start_engine(path)
        else:
            self._peak_flops = sum(self._ranks.gather(peak_flops(self._device, config.model.dtype)))
            self._model, self._sampler_path = self._load_learner(path), path
            if not config.sampler_has_copy:
                trees = not self._no_trees
                self._engine = LocalEngine(self._model, config.sampler, config.model.dtype, trees)
        return str(self._device), self._no_trees

    def advance(
        self, requests: dict[int, Request], cancelled: Sequence[int] = ()
    ) -> dict[int, Completion]:
        assert self._engine is not None
        if cancelled:
            self._engine.cancel(set(cancelled))
        return self._engine.advance(requests)

    def publish(self, version: int, model: str | None = None) -> None:
        """Sample from this device's present weights from now on, with an empty cache.

        An engine with a copy of its own starts at the first call, from the `model` folder. By then
        the warm start has had the whole device, and the learner holds what it needs for RL.
        """
        has_copy = self._config.sampler_has_copy
        if has_copy and self._version is None:
            self._start_engine(model or self._sampler_path)
        sends, self._version = has_copy and version != self._version, version
        sent: Checksums = {}
        weights = self._outgoing(sent) if sends else None
        if sends:
            self._free_memory()
        if self._engine:
            check_arrival(sent, self._engine.publish(version, weights), version)
        elif weights:
            deque(weights, 0)  # The other learners still need this one's shards.

    def export(self, folder: Path) -> Checksums:
        """Writes the present weights, for samplers on other devices to `receive`."""
        sums: Checksums = {}
        weights = self._outgoing(sums)
        deque(write_weights(weights, folder) if self._ranks.index == 0 else weights, 0)
        return sums

    def receive(self, version: int, folder: Path, sums: Checksums) -> None:
        assert self._engine is not None
        if version == self._version:
            self._engine.publish(version, None)
        else:
            check_arrival(sums, self._engine.publish(version, read_weights(folder)), version)
        self._version = version

    def logprobs(self, samples: Sequence[Sample]) -> dict[tuple[str, int], np.ndarray]:
        """The policy's log-probs. Unlike `score`, this does not put the engine to sleep."""
        self._size_passes(samples)
        return self._learner.logprobs(samples)

    def score(self, samples: Sequence[Sample], model: str) -> dict[tuple[str, int], np.ndarray]:
        """Log-probs ahead of an update, under any model that `Learner.logprobs` takes."""
        return self._take_turn(samples).logprobs(samples, model)

    def imitate(self, samples: Sequence[Sample], lr: float) -> Metrics:
        return self._take_turn(samples).imitate(samples, lr)

    def begin_rl(self, reference: Path) -> None:
        """Starts RL. With LoRA, the adapter is first reset to the one in `reference`, if any."""
        for folder in filter(is_adapter, (reference, reference / "adapter")):
            if self._config.model.lora.rank:
                adapter_files.load_adapter(self._model, folder)
        self._take_turn(()).begin_rl(reference)

    def values(self, samples: Sequence[Sample]) -> dict[tuple[str, int], np.ndarray]:
        return self._take_turn(samples).values(samples)

    def gradient_norms(self, samples: Sequence[Sample]) -> Metrics:
        return self._take_turn(samples).gradient_norms(samples)

    def update(self, samples: Sequence[Sample], step: int, train_policy: bool) -> UpdateResult:
        started = time.perf_counter()
        result = self._take_turn(samples).update(samples, step, train_policy)
        seconds = max(self._ranks.gather(time.perf_counter() - started))
        result.metrics["time/trained_tokens_per_second"] = result.computed_tokens / seconds or None
        result.metrics["time/share_of_peak"] = result.flops / seconds / self._peak_flops or None
        peak = torch.cuda.max_memory_allocated() / 1e9 if self._device.type == "cuda" else 0
        result.metrics["memory/micro_batch_tokens"] = self._passes.tokens
        result.metrics["memory/recomputed"] = int(self._passes.recomputes)
        result.metrics["memory/gpu_peak_gb"] = max(self._ranks.gather(peak)) or None
        return result

    def save_model(self, folder: Path) -> None:
        """Saves the policy as a stock float32 model, with any adapter merged."""
        release_freed_memory()
        save_model(self._model, plain_weights(self._model), folder, self._ranks.index == 0)

    def save_base(self, folder: Path) -> None:
        """Saves the weights beneath the adapter, as a stock model."""
        save_model(self._model, frozen_weights(self._model), folder, self._ranks.index == 0)

    def save_adapter(self, folder: Path, base: str) -> None:
        """Saves the adapter in peft's format, naming `base` as its base model."""
        tensors, settings = (
            dict(adapter_files.whole_adapter(self._model)),
            self._model.adapter_settings,
        )
        if self._ranks.index == 0:
            adapter_files.write_adapter(tensors, settings, folder, base, self._base_checksum)

    def save_learner(self, folder: Path) -> None:
        release_freed_memory()
        self._learner.save(folder)

    def restore_learner(self, folder: Path) -> None:
        if is_adapter(folder / "adapter"):
            self._load_adapter(self._model, folder / "adapter")
        self._learner.restore(folder)

    def start_profile(self) -> None:
        self._profile = torch.profiler.profile()
        self._profile.start()

    def end_profile(self, folder: Path) -> None:
        profile, self._profile = self._profile, None
        assert profile is not None
        profile.stop()
        folder.mkdir(parents=True, exist_ok=True)
        profile.export_chrome_trace(str(folder / f"learner_{self._ranks.index}.json.gz"))

    def close(self) -> None:
        self._spin_guard.stop()
        if self._made_deterministic:  # An inline worker is in its caller's process.
            torch.use_deterministic_algorithms(False)
        if self._engine:
            self._engine.close()

    def _named_in_profile(self, name: str) -> AbstractContextManager[Any]:
        is_traced = self._profile is not None and name != Worker.end_profile.__name__
        return torch.profiler.record_function(name) if is_traced else nullcontext()

    def _outgoing(self, sums: Checksums) -> Weights:
        yield from summed(outgoing_weights(self._config, self._model), sums)
        self._free_memory()  # Frees what gathering took, before vLLM's cache wants that memory.

    def _take_turn(self, samples: Sequence[Sample]) -> Learner:
        """Puts the engine to sleep, and returns the learner, sized for these samples."""
        if self._engine:
            self._engine.sleep()
        self._size_passes(samples)
        return self._learner

    def _size_passes(self, samples: Sequence[Sample]) -> None:
        """Chooses the micro-batch size, and whether to recompute activations, for these samples.

        Free memory differs from start to start, so a run that must repeat assumes a fixed amount.
        """
        config, free = self._config, _ASSUMED_FREE_BYTES[self._device.type]
        must_repeat = config.deterministic or config.algo.aggregation == "micro_token_mean"
        if "auto" in dict(config.learner).values() and not must_repeat:
            free = min(self._ranks.gather(free_bytes(self._device) - self._learner.bytes_to_come()))
        longest = max((len(s.prompt_ids) + len(s.reply_ids) for s in samples), default=0)
        chosen = self._memory.fitting(config.learner, longest, free)
        self._passes.tokens, self._passes.recomputes = chosen.tokens, chosen.recomputes

    def _free_memory(self) -> None:
        """Empties torch's cache and waits for all learners, as an engine may span their devices."""
        torch.cuda.empty_cache()
        self._ranks.gather(None)

    def _load_learner(self, path: str) -> CausalLM:
        config, lora = self._config, self._config.model.lora
        if lora.rank:
            model = load_model(path, self._device, config.model.dtype, self._ranks)
        else:
            model = adapter_files.load_merged(path, self._device, self._ranks)
        if config.model.dtype == "bfloat16":
            follow_autocast(model)
        self._no_trees = enable_trees(model, config.max_context_tokens)
        if lora.rank:
            self._base_checksum = adapter_files.base_checksum(model)
            add_adapter(model, lora, config.seed)
            if is_adapter(path):
                self._load_adapter(model, path)
        self._passes, shape = Passes(LEAST_TOKENS), Shape.of(model.config)
        on_gpu = self._device.type == "cuda"
        self._memory = UpdateMemory(config.model, model.config, shape, self._ranks.count, on_gpu)
        if config.learner.recompute_activations:
            recompute_activations(model, lambda: self._passes.recomputes)
        settings = LearnerSettings(
            config.algo,
            config.optim,
            self._passes,
            as_trees=config.learner.packing == "tree" and not self._no_trees,
            temperature=config.temperature,
            max_episode_tokens=config.max_episode_tokens,
            dtype=config.model.dtype,
            correction=config.correction,
            max_context_tokens=config.max_context_tokens,
        )
        self._learner = Learner(model, settings, self._ranks)
        return model

    def _load_adapter(self, model: CausalLM, folder: str | Path) -> None:
        adapter_files.load_adapter(model, folder)
        adapter_files.check_base(folder, self._base_checksum)

    def _start_engine(self, path: str) -> None:
        self._free_memory()
        if self._config.sampler.backend == "vllm":
            reserved = self._learner.bytes_to_come() if self._learns else 0
            self._engine = start_vllm(self._config, path, self._device, self._ranks, reserved)
        else:
            self._engine, self._no_trees = start_native(self._config, path, self._device)
