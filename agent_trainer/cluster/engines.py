"""Starts a worker's engine, and says which weights the learner sends it."""

import os

import torch

from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.model.adapter_files import load_policy, stored_adapter, whole_adapter
from agent_trainer.model.loading import CausalLM, load_model, load_model_config
from agent_trainer.model.lora import add_adapter, has_adapter
from agent_trainer.model.sharding import Ranks
from agent_trainer.model.trial import enable_trees
from agent_trainer.model.weights import Checksums, Weights, as_published, plain_weights, summed
from agent_trainer.sampler.local import LocalEngine
from agent_trainer.sampler.transfer import check_arrival
from agent_trainer.sampler.vllm_engine import VllmEngine
from agent_trainer.sampler.vllm_settings import Launch, takes_adapter
from agent_trainer.store.adapters import adapter_settings, base_of, is_adapter


def outgoing_weights(config: WorkerSettings, model: CausalLM) -> Weights:
    """The weights that a sampler with its own copy needs, to compute what `model` does."""
    for_vllm, rank = config.sampler.backend == "vllm", config.model.lora.rank
    if has_adapter(model) and (not for_vllm or takes_adapter(model.config, rank)):
        return whole_adapter(model)
    weights = plain_weights(model, config.model.dtype)
    return as_published(model, weights) if for_vllm else weights


def start_native(
    config: WorkerSettings, path: str, device: torch.device
) -> tuple[LocalEngine, str | None]:
    """Starts a native engine on its own copy of the model.

    It also returns why the model cannot use prefix trees, or None if it can.
    """
    dtype = config.model.dtype
    model = (load_model if config.trains else load_policy)(path, device, dtype)
    no_trees = enable_trees(model, config.max_context_tokens)
    if config.trains and config.model.lora.rank:
        add_adapter(model, config.model.lora, config.seed)
    return LocalEngine(model, config.sampler, dtype, trees=not no_trees), no_trees


def start_vllm(
    config: WorkerSettings, path: str, device: torch.device, ranks: Ranks, reserved_bytes: int
) -> VllmEngine | None:
    """Starts vLLM. Returns None on a learner whose device is part of another learner's engine.

    `reserved_bytes` is the memory that this device's learner will still allocate and keep.
    """
    span, on_gpu = config.sampler.tensor_parallel, device.type == "cuda"
    free = min(ranks.gather(torch.cuda.mem_get_info()[0] - reserved_bytes)) if on_gpu else None
    gpus = ranks.gather(os.environ.get("CUDA_VISIBLE_DEVICES", ""))[ranks.index :][:span]
    if ranks.index % span:
        return None
    visible = ",".join(filter(None, gpus)) if span > 1 and on_gpu else None
    stored = not config.trains and is_adapter(path)
    lora = config.model.lora
    settings = adapter_settings(path) if stored else {"r": lora.rank, "lora_alpha": lora.alpha}
    has_one = stored or config.trains
    rank = settings["r"] if has_one and takes_adapter(load_model_config(path), settings["r"]) else 0
    launch = Launch(base_of(path), has_one and not rank, rank, free)
    engine = VllmEngine(config, launch, device, visible, {"target_modules": []} | settings)
    if stored:
        sent: Checksums = {}
        weights = stored_adapter(path) if rank else _merged(path, config.model.dtype)
        check_arrival(sent, engine.publish(0, summed(weights, sent)), 0)
    return engine


def _merged(path: str, dtype: str) -> Weights:
    model = load_policy(path, torch.device("cpu"), dtype)
    return as_published(model, plain_weights(model, dtype))
