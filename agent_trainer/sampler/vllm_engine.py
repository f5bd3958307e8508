"""`sampler=vllm`: vLLM's async engine, which runs the model in processes of its own.

`vllm` is imported inside functions, because it is an extra and reads its settings on import.
"""

import asyncio
import os
import tempfile
import threading
from collections.abc import Coroutine, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors.torch import save_file
from torch import Tensor

from agent_trainer.environment_variables import LOOPBACK_INTERFACE, variables
from agent_trainer.errors import UserError, one_line
from agent_trainer.model.loading import kv_values_per_token, load_model_config
from agent_trainer.sampler.interface import Completion, Request, Weights
from agent_trainer.schema import Config

T = TypeVar("T")

_CHUNK_BYTES = 2**28
_POLL_SECONDS = 0.02  # The longest that a new request waits to be handed over.
_SPARE_KV_TOKENS = 512  # vLLM stores whole blocks of tokens, and keeps one block for itself.

# An engine never spans machines.
_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}
_DEFAULTS = {"VLLM_LOGGING_LEVEL": "ERROR", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}


class VllmEngine:
    def __init__(self, config: Config, path: str, device: torch.device, gpus: str | None) -> None:
        """`gpus` is its CUDA_VISIBLE_DEVICES, where that is not this process's."""
        self._dtype = getattr(torch, config.model.dtype)
        self._version, self._asleep = 0, False
        self._running: dict[futures.Future[Completion], int] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        os.environ.update(_DEFAULTS | os.environ)
        with variables(_PRIVATE | ({"CUDA_VISIBLE_DEVICES": gpus} if gpus else {})):
            self._llm = self._wait(_start(engine_arguments(config, path, device)))
        self._tell("end_with", str(os.getpid()))

    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        for ticket, request in requests.items():
            reply = self._generate(str(ticket), request)
            self._running[asyncio.run_coroutine_threadsafe(_explained(reply), self._loop)] = ticket
        done, _ = futures.wait(self._running, _POLL_SECONDS, futures.FIRST_COMPLETED)
        return {self._running.pop(future): future.result() for future in done}

    def sleep(self) -> None:
        """Gives up its weights too: the next `publish` brings new ones."""
        if not self._asleep:
            self._wait(self._llm.sleep(level=2, mode="wait"))
            self._asleep = True

    def publish(self, version: int, weights: Weights | None) -> None:
        # Waiting for running replies keeps each one to a single version, and lets the cache empty.
        if weights is None:
            self._wait(self._llm.pause_generation(mode="wait", clear_cache=True))
            self._wait(self._llm.resume_generation())
        else:
            self.sleep()
            self._wait(self._llm.wake_up(["weights"]))
            self._send(weights)
            self._wait(self._llm.wake_up(["kv_cache"]))
        self._version, self._asleep = version, False

    def close(self) -> None:
        self._wait(_stop(self._llm))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _send(self, weights: Weights) -> None:
        """Through one file at a time, which all tensor-parallel workers map."""
        self._tell("begin_weights")
        with tempfile.TemporaryDirectory(prefix="weights") as folder:
            for chunk in chunks(weights, self._dtype, _CHUNK_BYTES):
                save_file(chunk, file := Path(folder, "chunk.safetensors"))
                self._tell("take_weights", str(file))
                file.unlink()
        if missing := sorted(set().union(*self._tell("end_weights"))):
            raise UserError(
                f"vLLM found no weights for {', '.join(missing[:3])} among the learner's: "
                "use sampler=native for this model"
            )

    async def _generate(self, name: str, request: Request) -> Completion:
        from vllm import SamplingParams
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind

        options = SamplingParams(
            temperature=request.temperature,
            seed=request.seed % 2**63,
            max_tokens=request.max_tokens,
            stop_token_ids=list(request.stop_ids),
            ignore_eos=True,
            logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        prompt = tokens_input(list(request.prompt_ids))
        [result] = [output async for output in self._llm.generate(prompt, options, name)]
        [reply] = result.outputs
        if reply.finish_reason not in ("stop", "length"):
            raise RuntimeError(f"a reply ended as {reply.finish_reason!r}")
        ids = tuple(reply.token_ids)
        logprobs = tuple(row[token].logprob for token, row in zip(ids, reply.logprobs, strict=True))
        finish: Any = "stop" if ids[-1] in request.stop_ids else "length"
        return Completion(ids, logprobs, (self._version,) * len(ids), finish)

    def _tell(self, method: str, *arguments: str) -> list[Any]:
        """Call a method of `vllm_worker.Extension` in every worker."""
        return self._wait(self._llm.collective_rpc(method, args=arguments))

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(_explained(coroutine), self._loop).result()


def engine_arguments(config: Config, path: str, device: torch.device) -> dict[str, Any]:
    """Every limit follows from our own, so that none can conflict with another."""
    sampler, context = config.sampler, config.rollout.max_context_tokens
    value_bytes = getattr(torch, config.model.dtype).itemsize
    one_reply = (context + _SPARE_KV_TOKENS) * kv_values_per_token(load_model_config(path))
    training, on_gpu = config.mode == "train", device.type == "cuda"
    return {
        "model": path,
        "dtype": config.model.dtype,
        "load_format": "dummy" if training else "auto",  # In training, the learner sends them.
        "skip_tokenizer_init": True,
        "generation_config": "vllm",  # Not the model's own top-k, top-p and penalties.
        "logprobs_mode": "processed_logprobs",
        "enable_prefix_caching": True,
        "enable_chunked_prefill": on_gpu,  # On a CPU it crashes on requests that have a seed.
        "tensor_parallel_size": sampler.tensor_parallel,
        "distributed_executor_backend": "mp" if sampler.tensor_parallel > 1 else "uni",
        "max_model_len": context,
        "max_num_seqs": sampler.max_batch_replies,
        "max_num_batched_tokens": max(context, sampler.max_batch_replies),
        "kv_cache_memory_bytes": int(max(sampler.cache_mb * 2**20, one_reply * value_bytes)),
        "gpu_memory_utilization": 0.01,  # With a cache size given, only a check at start-up.
        "enable_sleep_mode": training and on_gpu,
        "enforce_eager": not on_gpu,
        "worker_extension_cls": "agent_trainer.sampler.vllm_worker.Extension",
        "disable_log_stats": True,
    }


def chunks(weights: Weights, dtype: torch.dtype, max_bytes: int) -> Iterator[dict[str, Tensor]]:
    """Copies in host memory. A tensor larger than `max_bytes` goes alone."""
    chunk: dict[str, Tensor] = {}
    for name, tensor in weights:
        copy = tensor.to("cpu", dtype if tensor.is_floating_point() else None, copy=True)
        if chunk and copy.nbytes + sum(other.nbytes for other in chunk.values()) > max_bytes:
            yield chunk
            chunk = {}
        chunk[name] = copy.contiguous()
    if chunk:
        yield chunk


async def _start(arguments: dict[str, Any]) -> Any:
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM

    return AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))


async def _stop(llm: Any) -> None:
    if llm.output_handler:  # Or it would report the shutdown as a crash.
        llm.output_handler.cancel()
        await asyncio.wait([llm.output_handler])
    llm.shutdown()


async def _explained(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        return await coroutine
    except Exception as error:  # The cause is in another process, and has no type of its own.
        raise UserError(
            f"vLLM failed with {one_line(error)[:300]} Its own log says why: set "
            "VLLM_LOGGING_LEVEL=INFO for more. If it ran out of memory, lower sampler.cache_mb or "
            "sampler.max_batch_replies. sampler=native needs no vLLM"
        ) from error
