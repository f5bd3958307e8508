"""One device's learner or sampler, or both, which then take turns on it."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.errors import UserError, os_errors
from agent_trainer.learner.learner import Learner, LearnerSettings
from agent_trainer.learner.networks import recompute_activations
from agent_trainer.learner.stats import Metrics, UpdateResult
from agent_trainer.model.allocator import reuse_freed_memory
from agent_trainer.model.loading import CausalLM, enable_trees, load_model, save_model
from agent_trainer.model.lora import add_adapter, plain_weights
from agent_trainer.model.precision import round_weights
from agent_trainer.model.sharding import ALONE
from agent_trainer.sampler.interface import Completion, Engine, Request
from agent_trainer.sampler.local import LocalEngine
from agent_trainer.sampler.transfer import read_weights, write_weights
from agent_trainer.sampler.vllm_engine import VllmEngine
from agent_trainer.trajectory import Sample

T = TypeVar("T")


class Worker:
    """With several learners, `advance` goes to one and every other call to all."""

    def __init__(self, device: str) -> None:
        self._device, self._ranks = torch.device(device), ALONE
        self._engine: Engine | None = None  # None where sampling is another worker's job.
        self._version: int | None = None
        self._no_trees: str | None = None

    def run(self, method: Callable[..., T], args: Any, kwargs: Any) -> T:
        """Every call from outside comes through here."""
        try:
            with os_errors():
                return method(self, *args, **kwargs)
        except torch.OutOfMemoryError as error:
            raise UserError(
                "the GPU ran out of memory: set learner.recompute_activations=true, or lower "
                "learner.micro_batch_tokens, sampler.cache_mb or sampler.max_batch_replies, or "
                "raise cluster.learners. The run then resumes"
            ) from error

    def load(
        self, config: WorkerSettings, path: str, samples_only: bool = False
    ) -> tuple[str, str | None]:
        """Returns the device, and why trees cannot be used, if so."""
        self._config, self._version = config, None
        if config.threads:
            torch.set_num_threads(config.threads)
        if self._device.type == "cpu":
            reuse_freed_memory()
        elif config.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        shared = None
        if config.trains and not samples_only:
            self._model = self._load_learner(path)
            shared = None if config.sampler_has_copy else self._model
        self._free_memory()
        samples = samples_only or not config.has_samplers_apart
        self._engine = self._start_engine(path, shared) if samples else None
        return str(self._device), self._no_trees

    def advance(
        self, requests: dict[int, Request], cancelled: Sequence[int] = ()
    ) -> dict[int, Completion]:
        assert self._engine is not None
        if cancelled:
            self._engine.cancel(set(cancelled))
        return self._engine.advance(requests)

    def publish(self, version: int) -> None:
        """Sample from this device's present weights from now on, with an empty cache."""
        sends = self._config.sampler_has_copy and version != self._version
        self._version = version
        weights = plain_weights(self._model, self._config.model.dtype) if sends else None
        if sends:
            self._free_memory()
        if self._engine:
            self._engine.publish(version, weights)
        elif weights:
            deque(weights, 0)  # Its shards are still needed.

    def export(self, folder: Path) -> None:
        """The present weights, for samplers on other devices to `receive`."""
        dtype = self._config.model.dtype
        weights = plain_weights(self._model, dtype)
        deque(write_weights(weights, dtype, folder) if self._ranks.index == 0 else weights, 0)

    def receive(self, version: int, folder: Path) -> None:
        assert self._engine is not None
        self._engine.publish(version, read_weights(folder) if version != self._version else None)
        self._version = version

    def logprobs(self, samples: Sequence[Sample]) -> dict[tuple[str, int], np.ndarray]:
        """The policy's, while the engine stays awake."""
        return self._learner.logprobs(samples)

    def score(self, samples: Sequence[Sample], model: str) -> dict[tuple[str, int], np.ndarray]:
        """Log-probs ahead of an update, under any model that `Learner.logprobs` takes."""
        return self._take_turn().logprobs(samples, model)

    def imitate(self, samples: Sequence[Sample], lr: float) -> Metrics:
        return self._take_turn().imitate(samples, lr)

    def begin_rl(self, reference: Path) -> None:
        self._take_turn().begin_rl(reference)

    def values(self, samples: Sequence[Sample]) -> dict[tuple[str, int], np.ndarray]:
        return self._take_turn().values(samples)

    def update(self, samples: Sequence[Sample], step: int, train_policy: bool) -> UpdateResult:
        result = self._take_turn().update(samples, step, train_policy)
        peak = torch.cuda.max_memory_allocated() / 1e9 if self._device.type == "cuda" else 0
        result.metrics["memory/gpu_peak_gb"] = max(self._ranks.gather(peak)) or None
        return result

    def save_model(self, folder: Path) -> None:
        save_model(self._model, folder, writes=self._ranks.index == 0)

    def save_learner(self, folder: Path) -> None:
        self._learner.save(folder)

    def restore_learner(self, folder: Path) -> None:
        self._learner.restore(folder)

    def close(self) -> None:
        if self._engine:
            self._engine.close()

    def _take_turn(self) -> Learner:
        if self._engine:
            self._engine.sleep()
        return self._learner

    def _free_memory(self) -> None:
        """On every device, before an engine that may span several takes it."""
        torch.cuda.empty_cache()
        self._ranks.gather(None)

    def _load_learner(self, path: str) -> CausalLM:
        config, model = self._config, load_model(path, self._ranks.loading_device(self._device))
        self._no_trees = enable_trees(model, config.max_context_tokens)
        if config.model.lora.rank:
            add_adapter(model, config.model.lora, config.seed)
        if config.learner.recompute_activations:
            recompute_activations(model)
        settings = LearnerSettings(
            config.algo,
            config.optim,
            config.learner.micro_batch_tokens,
            as_trees=config.learner.packing == "tree" and not self._no_trees,
            temperature=config.temperature,
            max_episode_tokens=config.max_episode_tokens,
            dtype=config.model.dtype,
            correction=config.correction,
            max_context_tokens=config.max_context_tokens,
        )
        self._learner = Learner(model, settings, self._ranks)
        return model

    def _start_engine(self, path: str, model: CausalLM | None) -> Engine | None:
        config, index = self._config, self._ranks.index
        if config.sampler.backend == "vllm":
            span = config.sampler.tensor_parallel
            gpus = self._ranks.gather(os.environ.get("CUDA_VISIBLE_DEVICES", ""))[index:][:span]
            visible = ",".join(gpus) if span > 1 and self._device.type == "cuda" else None
            return None if index % span else VllmEngine(config, path, self._device, visible)
        if model is None:
            model = load_model(path, torch.device("cpu"))
            self._no_trees = enable_trees(model, config.max_context_tokens)
            round_weights(model, config.model.dtype)
            model.to(self._device)
        return LocalEngine(model, config.sampler, config.model.dtype, trees=not self._no_trees)
