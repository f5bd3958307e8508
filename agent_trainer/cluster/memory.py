"""An estimate of the memory that a run needs on each device, from the model's shape alone."""

import os
from typing import Any

import torch

from agent_trainer.cluster.update_memory import LEAST_TOKENS, Shape, UpdateMemory
from agent_trainer.config.schema import Config
from agent_trainer.model.architecture import (
    kv_values_per_token,
    recurrent_state_bytes,
)
from agent_trainer.model.weights import FILE_BYTES
from agent_trainer.sampler.drafting import MAX_PASS_TOKENS
from agent_trainer.sampler.vllm_settings import WORKSPACE_BYTES, least_cache_bytes

# On a GPU: its context, the head's blocks and workspaces. On a CPU: Python and the libraries.
_SCRATCH_BYTES = {True: 2**30, False: 0.7e9}


def estimate_bytes(
    config: Config,
    architecture: Any,
    loads_reference: bool = False,
    on_gpu: bool = True,
    prompt_tokens: int | None = None,
) -> dict[str, float]:
    """The peak memory of training on one device, by part.

    Sampling and the update take turns, so only the larger counts. `prompt_tokens` is the length of
    an episode's first prompt, if known. For a learner's setting that is `auto`, the choice that
    takes the least memory is assumed.
    """
    shape, rank, learners = Shape.of(architecture), config.model.lora.rank, config.cluster.learners
    size, networks = _value_bytes(config), 2 if config.algo.critic else 1
    trained = shape.trained(rank)
    if rank:  # One learner's critic shares the frozen weights.
        frozen = shape.total * (networks if learners > 1 else 1)
    else:
        frozen = shape.total if config.algo.kl_coef or loads_reference else 0
    parts = {
        "weights": (4 * trained * networks + size * frozen) / learners,
        "optimizer": 8 * trained * networks / learners,
    }
    tokens = _micro_batch_tokens(config, prompt_tokens)
    update = UpdateMemory(config.model, architecture, shape, learners, on_gpu)
    turns = {"update": update.bytes(tokens, config.learner.recompute_activations is not False)}
    if not config.samplers_apart:  # A sampler on its own device needs what mode=eval does.
        batches = config.rollout.oversampling or config.rollout.max_staleness + 1
        episodes = batches * config.rollout.groups_per_step * config.rollout.episodes_per_group
        episodes = max(episodes, config.eval.episodes if config.eval_every else 0)
        turns["sampling"] = _sampling_bytes(config, architecture, episodes, on_gpu)
        if config.sampler.backend == "vllm":  # vLLM also frees its weights while it sleeps.
            turns["sampling"] += size * shape.total / config.sampler.tensor_parallel
        elif learners > 1:
            parts["sampler's weights"] = size * shape.total
        elif size == 2 and not rank:  # Autocast's copies.
            turns["sampling"] += 2 * shape.total
    if not on_gpu:
        whole = 0 if rank and config.model.lora.adapter_only else 4 * shape.total
        turns["saving"] = max(2 * min(whole, FILE_BYTES), min(8 * trained, FILE_BYTES))
    largest = max(turns, key=turns.__getitem__)
    return parts | {largest: turns[largest], "scratch": _SCRATCH_BYTES[on_gpu]}


def evaluation_bytes(
    config: Config, architecture: Any, episodes: int | None = None, on_gpu: bool = True
) -> float:
    """The peak memory on one device for `mode=eval`, which has no learner."""
    shape, episodes = Shape.of(architecture), episodes or config.eval.episodes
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
    """The tokens of the largest micro-batch.

    That is the budget, unless a whole step has fewer tokens or one sample has more.
    """
    rollout, budget = config.rollout, config.learner.micro_batch_tokens
    budget = LEAST_TOKENS if budget == "auto" else budget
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


def _sampling_bytes(config: Config, architecture: Any, episodes: float, on_gpu: bool) -> float:
    """The memory that sampling takes beside the weights.

    For vLLM this is the least that it can run in. Its cache then grows into what is free.
    """
    rollout, sampler = config.rollout, config.sampler
    kv, size, limit = kv_values_per_token(architecture), _value_bytes(config), sampler.cache_mb
    if sampler.backend == "vllm":
        batch = rollout.max_context_tokens, sampler.max_batch_replies
        least = (
            least_cache_bytes(architecture, config.model.dtype, *batch) / sampler.tensor_parallel
        )
        grows = on_gpu and sampler.cache_share
        return WORKSPACE_BYTES + (least if grows else max(limit * 2**20, least))
    at_once = episodes  # Outside clients run as many as they like.
    if not config.outside:
        at_once = min(episodes, rollout.max_concurrent_episodes * len(config.mix))
    replies = min(sampler.max_batch_replies, at_once / config.cluster.learners)
    own = _turns_in_a_context(config) * _turn_tokens(config)  # The system prompt is shared.
    tokens = replies * min(rollout.max_context_tokens, own)
    played = episodes / config.cluster.learners * rollout.max_turns
    played *= _turn_tokens(config) if rollout.history_turns is None else own
    cache = min(limit * 2**20 + size * kv * tokens, size * kv * played)
    in_a_pass = max(replies, min(MAX_PASS_TOKENS, replies * (1 + sampler.longest_draft)))
    logits = 12 * architecture.vocab_size * in_a_pass
    states = 3 * replies * recurrent_state_bytes(architecture)
    return 4 * kv * tokens + 1.25 * cache + logits + states
