"""A rough estimate of the memory that a run needs on each device, from the model's shape alone."""

import os
from typing import Any

import torch

from agent_trainer.config.schema import Config
from agent_trainer.model.loading import empty_model, kv_values_per_token, layer_matrices

_SCRATCH_BYTES = 2**30  # The head's chunks, the libraries' workspaces and the like.


def estimate_bytes(
    config: Config, architecture: Any, loads_reference: bool = False
) -> dict[str, float]:
    """By part, at the peak. Sampling and the update take turns, so only the larger counts."""
    model = empty_model(architecture)
    total, rank, algo = model.num_parameters(), config.model.lora.rank, config.algo
    matrices = [matrix.shape for matrix in layer_matrices(model.named_parameters())]
    trained = rank * sum(map(sum, matrices)) if rank else total
    learners, networks = config.cluster.learners, 2 if algo.critic else 1
    copies = (
        networks + bool((algo.kl_coef or loads_reference) and not rank)
        if learners > 1 or not rank
        else 1
    )
    size = getattr(torch, config.model.dtype).itemsize
    layers = architecture.num_hidden_layers

    # The backward pass keeps about one input and one output of every matrix, for each token.
    kept_layers = 2 if config.learner.recompute_activations else layers
    token = size * sum(map(sum, matrices)) / layers * kept_layers
    update = config.learner.micro_batch_tokens * (token + 4 * architecture.hidden_size * layers)
    update += 4 * trained / learners  # Gradients.
    if learners > 1:  # The embeddings and two layers are whole at a time, with their gradients.
        in_layers = sum(shape.numel() for shape in matrices)
        update += (size + 4 * (not rank)) * (total - in_layers + 2 * in_layers / layers)
    elif size == 2 and not rank:  # Autocast's copies.
        update += 2 * total

    parts = {
        "weights": 4 * total * copies / learners,
        "optimizer": 8 * trained * networks / learners,
    }
    batches = config.rollout.oversampling or config.rollout.max_staleness + 1
    episodes = batches * config.rollout.groups_per_step * config.rollout.episodes_per_group
    sampling = _sampling_bytes(config, architecture, size, episodes)
    if config.samplers_apart:  # They need what mode=eval does.
        sampling = 0
    elif config.sampler.backend == "vllm":  # Its weights too are gone while it sleeps.
        sampling += size * total / config.sampler.tensor_parallel
    elif learners > 1:
        parts["sampler's weights"] = size * total
    larger = {"update" if update > sampling else "sampling": max(update, sampling)}
    return parts | larger | {"scratch": _SCRATCH_BYTES}


def evaluation_bytes(config: Config, architecture: Any, episodes: int | None = None) -> float:
    """For `mode=eval`, which has no learner."""
    size = getattr(torch, config.model.dtype).itemsize
    weights = size * empty_model(architecture).num_parameters() / config.sampler.tensor_parallel
    sampling = _sampling_bytes(config, architecture, size, episodes or config.eval.episodes)
    return weights + sampling + _SCRATCH_BYTES


def _sampling_bytes(config: Config, architecture: Any, size: int, episodes: float) -> float:
    if config.sampler.backend == "vllm":
        return config.sampler.cache_mb * 2**20
    rollout, kv = config.rollout, kv_values_per_token(architecture)
    replies = min(config.sampler.max_batch_replies, episodes / config.cluster.learners)
    history = rollout.max_turns if rollout.history_turns is None else rollout.history_turns
    turns = min(rollout.max_turns, 1 + history)
    # A turn is taken to be one and a half replies long. The system prompt is shared.
    tokens = replies * min(rollout.max_context_tokens, 1.5 * turns * rollout.max_reply_tokens)
    cache = min(config.sampler.cache_mb * 2**20, size * kv * tokens * rollout.max_turns)
    return (4 + size) * kv * tokens + 1.5 * cache + 24 * replies * architecture.vocab_size


def device_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
