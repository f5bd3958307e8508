"""The arguments of vLLM's engine. Every limit follows from our own, so none can conflict."""

from dataclasses import dataclass
from typing import Any

import torch

from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.errors import UserError
from agent_trainer.model.architecture import empty_model, kv_values_per_token, recurrent_state_bytes
from agent_trainer.model.experts import experts_of
from agent_trainer.model.loading import has_towers, load_model_config
from agent_trainer.model.mixing import recurrent_layers

WORKSPACE_BYTES = 3 * 2**30  # For vLLM's own CUDA context, graphs and activations.
_SPARE_KV_TOKENS = 512  # vLLM stores whole blocks of tokens, and keeps one block for itself.
_GPU_CHUNK = 8192  # Tokens in a pass. It must hold a block, which recurrent layers make long.
_ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # Those that vLLM has kernels for.


@dataclass(frozen=True)
class Launch:
    """What an engine starts from."""

    path: str  # A whole model. Only its config is read if `gets_weights`.
    gets_weights: bool  # Whether the engine is sent whole weights.
    adapter_rank: int = 0  # The rank of the adapters that it is sent, or 0 for none.
    free_bytes: float | None = None  # The memory that it may count on, on each of its GPUs.


def takes_adapter(architecture: Any, rank: int) -> bool:
    """Whether vLLM is sent the adapter alone, rather than whole weights with it merged in.

    A model with experts gets whole weights. vLLM lays out the experts' adapters by architecture,
    and no check at start-up could confirm that layout, since a new adapter is zero.
    """
    return 0 < rank <= _ADAPTER_RANKS[-1] and not experts_of(empty_model(architecture))


def engine_arguments(
    config: WorkerSettings, launch: Launch, device: torch.device
) -> dict[str, Any]:
    sampler, context, on_gpu = config.sampler, config.max_context_tokens, device.type == "cuda"
    towers, architecture = has_towers(launch.path), load_model_config(launch.path)
    arguments: dict[str, Any] = {
        "model": launch.path,
        "dtype": config.model.dtype,
        "load_format": "dummy" if launch.gets_weights else "auto",
        "language_model_only": towers,
        "skip_tokenizer_init": not towers,  # A tower's processor wants one, even if unused.
        "generation_config": "vllm",  # Not the model's own top-k, top-p and penalties.
        "logprobs_mode": "processed_logprobs",
        # With recurrent layers, prefix caching needs chunked prefill.
        "enable_prefix_caching": on_gpu or not recurrent_layers(empty_model(architecture)),
        "enable_chunked_prefill": on_gpu,  # On a CPU it crashes on requests that have a seed.
        "tensor_parallel_size": sampler.tensor_parallel,
        "distributed_executor_backend": "mp" if sampler.tensor_parallel > 1 else "uni",
        "max_model_len": context,
        "max_num_seqs": sampler.max_batch_replies,
        "max_num_batched_tokens": max(
            context, sampler.max_batch_replies, _GPU_CHUNK if on_gpu else 0
        ),
        "kv_cache_memory_bytes": cache_bytes(config, launch),
        "gpu_memory_utilization": 0.01,  # With a cache size given, only a check at start-up.
        "enable_sleep_mode": config.trains and on_gpu,
        "enforce_eager": not on_gpu,
        "worker_extension_cls": "agent_trainer.sampler.vllm_worker.Extension",
        "disable_log_stats": False,  # The stats count preemptions, and stay in this process.
    }
    if not on_gpu:  # The CPU's rotary kernel misreads queries split into heads, as LFM2's are.
        arguments["compilation_config"] = {"custom_ops": ["all", "-rotary_embedding"]}
    if sampler.longest_draft and not recurrent_layers(empty_model(architecture)):
        if not on_gpu:  # vLLM's CPU kernel for drafts rounds the temperature to a whole number.
            raise UserError(
                "on a CPU, vLLM's drafts give wrong log-probs: leave out sampler.draft_tokens, or "
                "use sampler=native"
            )
        lookup = {"prompt_lookup_min": 2, "prompt_lookup_max": 16}
        drafts = {"method": "ngram", "num_speculative_tokens": sampler.longest_draft}
        arguments["speculative_config"] = drafts | lookup
    if launch.adapter_rank:
        rank = min(rank for rank in _ADAPTER_RANKS if rank >= launch.adapter_rank)
        arguments |= {"enable_lora": True, "max_lora_rank": rank}
    if launch.gets_weights and on_gpu and sampler.tensor_parallel == 1:
        arguments["weight_transfer_config"] = {"backend": "ipc"}
    return arguments


def least_cache_bytes(architecture: Any, dtype: str, context: int, replies: int) -> int:
    """The smallest cache that vLLM can run with, summed over its GPUs.

    It holds one whole context, and a recurrent state for each reply in a batch.
    """
    token = kv_values_per_token(architecture) * getattr(torch, dtype).itemsize
    return (context + _SPARE_KV_TOKENS) * token + replies * recurrent_state_bytes(architecture)


def cache_bytes(config: WorkerSettings, launch: Launch) -> int:
    """The size of vLLM's cache. On a GPU it is `sampler.cache_share` of the memory that is left."""
    sampler, architecture, dtype = (
        config.sampler,
        load_model_config(launch.path),
        config.model.dtype,
    )
    value_bytes = getattr(torch, dtype).itemsize
    least = least_cache_bytes(
        architecture, dtype, config.max_context_tokens, sampler.max_batch_replies
    )
    if launch.free_bytes is None or not sampler.cache_share:
        return int(max(sampler.cache_mb * 2**20, least))
    weights = value_bytes * empty_model(architecture).num_parameters() / sampler.tensor_parallel
    left = launch.free_bytes - weights - WORKSPACE_BYTES
    if left < least / sampler.tensor_parallel:
        raise UserError(
            f"vLLM needs {(weights + WORKSPACE_BYTES + least) / 1e9:.0f} GB on this GPU, and "
            f"{launch.free_bytes / 1e9:.0f} GB are free: raise cluster.learners and "
            "sampler.tensor_parallel, give it GPUs of its own with cluster.samplers, or use "
            "sampler=native. With recurrent layers, also try a lower sampler.max_batch_replies"
        )
    return int(max(sampler.cache_share * left, least / sampler.tensor_parallel))
