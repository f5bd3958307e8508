"""A rough estimate of the memory that a run needs on its device, from the model's shape alone."""

import os
from typing import Any

import torch
import transformers

from agent_trainer.model.loading import layer_matrices
from agent_trainer.schema import Config

_SCRATCH_BYTES = 2**30  # The head's chunks, the libraries' workspaces and the like.


def estimate_bytes(config: Config, architecture: Any) -> dict[str, float]:
    """By part, at the peak. Sampling and the update take turns, so only the larger counts."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(architecture)
    total, rank, algo = model.num_parameters(), config.model.lora.rank, config.algo
    matrices = [matrix.shape for matrix in layer_matrices(model.named_parameters())]
    trained = rank * sum(map(sum, matrices)) if rank else total
    networks = 2 if algo.critic else 1
    copies = 1 if rank else networks + bool(algo.kl_coef)
    size = 2 if config.model.dtype == "bfloat16" else 4
    layers, rollout = architecture.num_hidden_layers, config.rollout

    # The backward pass keeps about one input and one output of every matrix, for each token.
    kept_layers = 2 if config.learner.recompute_activations else layers
    token = size * sum(map(sum, matrices)) / layers * kept_layers
    update = config.learner.micro_batch_tokens * (token + 4 * architecture.hidden_size * layers)
    update += 4 * trained + (2 * total if size == 2 and not rank else 0)  # Gradients, copies.

    heads = architecture.num_attention_heads
    width = getattr(architecture, "head_dim", None) or architecture.hidden_size // heads
    kv = 2 * layers * width * (getattr(architecture, "num_key_value_heads", None) or heads)
    replies = min(
        config.sampler.max_batch_replies, rollout.groups_per_step * rollout.episodes_per_group
    )
    turns = min(
        rollout.max_turns,
        1 + (rollout.max_turns if rollout.history_turns is None else rollout.history_turns),
    )
    # A turn is taken to be one and a half replies long. The system prompt is shared.
    tokens = replies * min(rollout.max_context_tokens, 1.5 * turns * rollout.max_reply_tokens)
    cache = min(config.sampler.cache_mb * 2**20, size * kv * tokens * rollout.max_turns)
    sampling = (4 + size) * kv * tokens + 1.5 * cache + 24 * replies * architecture.vocab_size
    return {
        "weights": 4 * total * copies,
        "optimizer": 8 * trained * networks,
        "update" if update > sampling else "sampling": max(update, sampling),
        "scratch": _SCRATCH_BYTES,
    }


def device_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
