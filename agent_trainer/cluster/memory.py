"""An estimate of the memory that a run needs on each device, from the model's shape alone."""

import os
from dataclasses import dataclass
from typing import Any

import torch

from agent_trainer.config.schema import Config
from agent_trainer.model.architecture import (
    empty_model,
    kv_values_per_token,
    layer_matrices,
    recurrent_state_bytes,
)
from agent_trainer.model.arithmetic import experts_per_token
from agent_trainer.model.attention import PAIRS_PER_CALL
from agent_trainer.model.experts import experts_of, matrix_names
from agent_trainer.model.mixing import recurrent_layers
from agent_trainer.model.varlen import KEYS_PER_CALL
from agent_trainer.sampler.drafting import MAX_PASS_TOKENS
from agent_trainer.sampler.vllm_settings import WORKSPACE_BYTES, least_cache_bytes

# On a GPU: its context, the head's blocks and workspaces. On a CPU: Python and the libraries.
_SCRATCH_BYTES = {True: 2**30, False: 0.7e9}
_HEAP_BYTES = 0.6e9  # What glibc's heap holds in an update beyond its tensors, as measured.
_FILE_BYTES = 2**31  # The largest file of a checkpoint, which is built in host memory.
_GATHERS = 6  # How often a tree's attention gathers each key, typically.


@dataclass(frozen=True)
class _Shape:
    """What the estimate needs to know of a model. All are counts of numbers, and not of bytes."""

    total: int
    in_layers: int
    adapter_per_rank: int
    activations: float  # That the backward pass needs, for one token in all layers.

    @classmethod
    def of(cls, architecture: Any) -> "_Shape":
        model = empty_model(architecture)
        weights = ((n, p) for n, p in model.named_parameters() if not n.endswith("bias"))
        matrices = [matrix.shape for matrix in layer_matrices(weights)]
        experts = [getattr(e, m).shape for e in experts_of(model).values() for m in matrix_names(e)]
        chosen = experts_per_token(architecture)
        mixers = [mixer for _, mixer in recurrent_layers(model)]
        # About one input and one output of every matrix, and a sixth more for norms and gates.
        ends = sum(map(sum, matrices)) + chosen * sum(sum(shape[1:]) for shape in experts)
        scans = sum(40 * getattr(mixer, "value_dim", 0) for mixer in mixers)
        return cls(
            total=model.num_parameters(),
            in_layers=sum(shape.numel() for shape in matrices + experts),
            adapter_per_rank=sum(map(sum, matrices)) + sum(s[0] * sum(s[1:]) for s in experts),
            activations=7 / 6 * ends + _GATHERS * kv_values_per_token(architecture) + scans,
        )


def estimate_bytes(
    config: Config,
    architecture: Any,
    loads_reference: bool = False,
    on_gpu: bool = True,
    prompt_tokens: int | None = None,
) -> dict[str, float]:
    """By part, at the peak. Sampling and the update take turns, so only the larger counts.

    `prompt_tokens` is the length of an episode's first prompt, where that is known.
    """
    shape, rank, learners = _Shape.of(architecture), config.model.lora.rank, config.cluster.learners
    size, networks = _value_bytes(config), 2 if config.algo.critic else 1
    trained = rank * shape.adapter_per_rank if rank else shape.total
    if rank:  # One learner's critic shares the frozen weights.
        frozen = shape.total * (networks if learners > 1 else 1)
    else:
        frozen = shape.total if config.algo.kl_coef or loads_reference else 0
    parts = {
        "weights": (4 * trained * networks + size * frozen) / learners,
        "optimizer": 8 * trained * networks / learners,
    }
    tokens = _micro_batch_tokens(config, prompt_tokens)
    turns = {"update": _update_bytes(config, architecture, shape, trained, tokens, on_gpu)}
    if not config.samplers_apart:  # Those need what mode=eval does.
        batches = config.rollout.oversampling or config.rollout.max_staleness + 1
        episodes = batches * config.rollout.groups_per_step * config.rollout.episodes_per_group
        episodes = max(episodes, config.eval.episodes if config.eval_every else 0)
        turns["sampling"] = _sampling_bytes(config, architecture, episodes, on_gpu)
        if config.sampler.backend == "vllm":  # Its weights too are gone while it sleeps.
            turns["sampling"] += size * shape.total / config.sampler.tensor_parallel
        elif learners > 1:
            parts["sampler's weights"] = size * shape.total
        elif size == 2 and not rank:  # Autocast's copies.
            turns["sampling"] += 2 * shape.total
    if not on_gpu:
        whole = 0 if rank and config.model.lora.adapter_only else 4 * shape.total
        turns["saving"] = max(2 * min(whole, _FILE_BYTES), min(8 * trained, _FILE_BYTES))
    largest = max(turns, key=turns.__getitem__)
    return parts | {largest: turns[largest], "scratch": _SCRATCH_BYTES[on_gpu]}


def evaluation_bytes(
    config: Config, architecture: Any, episodes: int | None = None, on_gpu: bool = True
) -> float:
    """For `mode=eval`, which has no learner."""
    shape, episodes = _Shape.of(architecture), episodes or config.eval.episodes
    weights = _value_bytes(config) * shape.total / config.sampler.tensor_parallel
    sampling = _sampling_bytes(config, architecture, episodes, on_gpu)
    return weights + sampling + _SCRATCH_BYTES[on_gpu]


def device_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _value_bytes(config: Config) -> int:
    return getattr(torch, config.model.dtype).itemsize


def _turn_tokens(config: Config) -> float:
    """A turn is taken to be one and a half replies long."""
    return 1.5 * config.rollout.max_reply_tokens


def _turns_in_a_context(config: Config) -> int:
    history, most = config.rollout.history_turns, config.rollout.max_turns
    return most if history is None else min(most, 1 + history)


def _micro_batch_tokens(config: Config, prompt_tokens: int | None) -> float:
    """A full micro-batch, unless a step has fewer tokens or one sample has more."""
    rollout, budget = config.rollout, config.learner.micro_batch_tokens
    own = _turns_in_a_context(config) * _turn_tokens(config)
    longest = min(rollout.max_context_tokens, (prompt_tokens or 0) + own)
    if prompt_tokens is None or config.tasks:
        return max(budget, longest)
    is_one_sequence = _turns_in_a_context(config) == rollout.max_turns
    episode = own if is_one_sequence else rollout.max_turns * own
    step = rollout.groups_per_step * (prompt_tokens + rollout.episodes_per_group * episode)
    if config.warm_start.steps:
        step = max(step, config.warm_start.episodes_per_step * (prompt_tokens + episode))
    return max(min(budget, step), longest)


def _update_bytes(
    config: Config, architecture: Any, shape: _Shape, trained: int, tokens: float, on_gpu: bool
) -> float:
    size, learners = _value_bytes(config), config.cluster.learners
    layers, is_full = architecture.num_hidden_layers, not config.model.lora.rank
    residual = architecture.hidden_size * (4 if is_full else size)
    token = size * shape.activations + (4 - size) * 4 * architecture.hidden_size * layers
    if config.learner.recompute_activations:  # A CPU also keeps each attention's output.
        token = 2 * token / layers + (1 if on_gpu else 2) * residual * layers
    needed = tokens * token + 4 * trained / learners  # With the gradients.
    if on_gpu:  # One call's scores, or its gathered keys with their gradients.
        keys = min(KEYS_PER_CALL, 64 * tokens) * kv_values_per_token(architecture) / layers
        scores = min(PAIRS_PER_CALL, tokens**2) * getattr(architecture, "num_attention_heads", 0)
        needed += max(2 * size * keys, 12 * scores)
    else:
        needed += min(_HEAP_BYTES, needed)
    if learners > 1:  # The embeddings and two layers are whole at a time, with their gradients.
        whole = shape.total - shape.in_layers + 2 * shape.in_layers / layers
        needed += (size + (4 if is_full else 0)) * whole
    elif size == 2 and is_full:  # Autocast's copies.
        needed += 2 * shape.total
    return needed


def _sampling_bytes(config: Config, architecture: Any, episodes: float, on_gpu: bool) -> float:
    """For vLLM this is the least that it can run in. Its cache then grows into what is free."""
    rollout, sampler = config.rollout, config.sampler
    kv, size, limit = kv_values_per_token(architecture), _value_bytes(config), sampler.cache_mb
    if sampler.backend == "vllm":
        batch = rollout.max_context_tokens, sampler.max_batch_replies
        least = (
            least_cache_bytes(architecture, config.model.dtype, *batch) / sampler.tensor_parallel
        )
        grows = on_gpu and sampler.cache_share
        return WORKSPACE_BYTES + (least if grows else max(limit * 2**20, least))
    replies = min(sampler.max_batch_replies, episodes / config.cluster.learners)
    own = _turns_in_a_context(config) * _turn_tokens(config)  # The system prompt is shared.
    tokens = replies * min(rollout.max_context_tokens, own)
    played = episodes / config.cluster.learners * rollout.max_turns
    played *= _turn_tokens(config) if rollout.history_turns is None else own
    cache = min(limit * 2**20 + size * kv * tokens, size * kv * played)
    in_a_pass = max(replies, min(MAX_PASS_TOKENS, replies * (1 + sampler.draft_tokens)))
    logits = 12 * architecture.vocab_size * in_a_pass
    states = 3 * replies * recurrent_state_bytes(architecture)
    return 4 * kv * tokens + 1.25 * cache + logits + states
