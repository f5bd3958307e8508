"""The learner and the sampler of one process. They share one copy of the weights."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from agent_trainer.errors import UserError
from agent_trainer.learner.learner import Learner, LearnerSettings
from agent_trainer.learner.networks import recompute_activations
from agent_trainer.learner.stats import Metrics, UpdateResult
from agent_trainer.model.loading import choose_device, enable_trees, load_model
from agent_trainer.model.lora import add_adapter, plain_weights
from agent_trainer.model.precision import computing_in
from agent_trainer.sampler.interface import Completion, Request
from agent_trainer.sampler.native import NativeEngine
from agent_trainer.sampler.stock import StockEngine
from agent_trainer.schema import Config
from agent_trainer.trajectory import Sample

T = TypeVar("T")


class Worker:
    def run(self, method: Callable[..., T], args: Any, kwargs: Any) -> T:
        """Every call from outside comes through here."""
        try:
            return method(self, *args, **kwargs)
        except torch.OutOfMemoryError as error:
            raise UserError(
                "the GPU ran out of memory: set learner.recompute_activations=true, or lower "
                "learner.micro_batch_tokens, sampler.cache_mb or sampler.max_batch_replies. "
                "The run then resumes"
            ) from error

    def load(self, config: Config, path: str) -> tuple[int, str, str | None]:
        """Returns the parameter count, the device, and why trees cannot be used, if so."""
        device = choose_device(config.model.device)
        if config.cluster.threads:
            torch.set_num_threads(config.cluster.threads)
        if device.type == "cuda" and config.run.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            torch.use_deterministic_algorithms(True)
        self._model, rollout = load_model(path, device), config.rollout
        no_trees = enable_trees(self._model, rollout.max_context_tokens)
        parameters, self._dtype = self._model.num_parameters(), config.model.dtype
        if config.mode == "train" and config.model.lora.rank:
            add_adapter(self._model, config.model.lora, config.run.seed)
        if config.learner.recompute_activations:
            recompute_activations(self._model)
        self._engine = (StockEngine if no_trees else NativeEngine)(self._model, config.sampler)
        settings = LearnerSettings(
            config.algo,
            config.optim,
            config.learner.micro_batch_tokens,
            as_trees=config.learner.packing == "tree" and not no_trees,
            temperature=rollout.temperature,
            max_episode_tokens=rollout.max_turns * rollout.max_reply_tokens,
            dtype=self._dtype,
        )
        self._learner = Learner(self._model, settings)
        self._version = 0
        return parameters, str(device), no_trees

    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        with computing_in(self._dtype, self._model.device):
            return self._engine.advance(requests)

    def publish(self, version: int) -> None:
        """Sample from the present weights from now on, with an empty cache."""
        self._version = version
        self._engine.reset(version)

    def imitate(self, samples: Sequence[Sample], lr: float) -> Metrics:
        return self._learner.imitate(samples, lr)

    def begin_rl(self, reference: Path) -> None:
        self._learner.begin_rl(reference)

    def values(self, samples: Sequence[Sample]) -> dict[tuple[str, int], np.ndarray]:
        return self._learner.values(samples)

    def update(self, samples: Sequence[Sample], step: int, train_policy: bool) -> UpdateResult:
        self._engine.reset(self._version)  # The cache is about to be stale: free its memory.
        result = self._learner.update(samples, step, train_policy)
        on_gpu = self._model.device.type == "cuda"
        result.metrics["memory/gpu_peak_gb"] = (
            torch.cuda.max_memory_allocated() / 1e9 if on_gpu else None
        )
        return result

    def save_model(self, folder: Path) -> None:
        self._model.save_pretrained(folder, state_dict=plain_weights(self._model))

    def save_learner(self, folder: Path) -> None:
        self._learner.save(folder)

    def restore_learner(self, folder: Path) -> None:
        self._learner.restore(folder)
