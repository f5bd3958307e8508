"""`sampler=vllm`: vLLM's async engine, which runs the model in processes of its own.

`vllm` is imported inside functions, because it is an extra and reads its settings on import.
"""

import asyncio
import os
import tempfile
import threading
import uuid
from collections.abc import Collection, Coroutine
from concurrent import futures
from pathlib import Path
from typing import Any, TypeVar

import torch

from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.environment_variables import LOOPBACK_INTERFACE, variables
from agent_trainer.errors import UserError, one_line
from agent_trainer.model.loading import kv_values_per_token, load_model_config
from agent_trainer.sampler.drawing import Draft
from agent_trainer.sampler.interface import Completion, Request, Weights
from agent_trainer.sampler.transfer import write_weights

T = TypeVar("T")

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
    def __init__(
        self, config: WorkerSettings, path: str, device: torch.device, gpus: str | None
    ) -> None:
        """`gpus` is its CUDA_VISIBLE_DEVICES, where that is not this process's."""
        self._dtype = config.model.dtype
        self._version, self._asleep = 0, False
        self._running: dict[futures.Future[Completion], int] = {}
        self._decoding: set[str] = set()
        self._open = asyncio.Event()
        self._open.set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        os.environ.update(_DEFAULTS | os.environ)
        with variables(_PRIVATE | ({"CUDA_VISIBLE_DEVICES": gpus} if gpus else {})):
            self._llm = self._wait(_start(engine_arguments(config, path, device)))
        self._tell("end_with", str(os.getpid()))

    def advance(self, requests: dict[int, Request]) -> dict[int, Completion]:
        for ticket, request in requests.items():
            reply = self._generate(ticket, request)
            self._running[asyncio.run_coroutine_threadsafe(_explained(reply), self._loop)] = ticket
        done, _ = futures.wait(self._running, _POLL_SECONDS, futures.FIRST_COMPLETED)
        return {self._running.pop(future): future.result() for future in done}

    def cancel(self, tickets: Collection[int]) -> None:
        for future in [future for future, ticket in self._running.items() if ticket in tickets]:
            future.cancel()
            del self._running[future]

    def sleep(self) -> None:
        """Gives up its weights too: the next `publish` brings new ones."""
        if not self._asleep:
            self._wait(self._interrupt())
            self._wait(self._llm.sleep(level=2, mode="wait"))
            self._asleep = True

    def publish(self, version: int, weights: Weights | None) -> None:
        if weights is None:
            self._wait(self._interrupt())
            self._wait(self._llm.pause_generation(mode="wait", clear_cache=True))
            self._wait(self._llm.resume_generation())
        else:
            self.sleep()
            self._wait(self._llm.wake_up(["weights"]))
            self._send(weights)
            self._wait(self._llm.wake_up(["kv_cache"]))
        self._version, self._asleep = version, False
        self._loop.call_soon_threadsafe(self._open.set)

    def close(self) -> None:
        self._wait(_stop(self._llm))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _send(self, weights: Weights) -> None:
        """Through one file at a time, which all tensor-parallel workers map."""
        self._tell("begin_weights")
        with tempfile.TemporaryDirectory(prefix="weights") as folder:
            for file in write_weights(weights, self._dtype, Path(folder)):
                self._tell("take_weights", str(file))
                file.unlink()
        if missing := sorted(set().union(*self._tell("end_weights"))):
            raise UserError(
                f"vLLM found no weights for {', '.join(missing[:3])} among the learner's: "
                "use sampler=native for this model"
            )

    async def _interrupt(self) -> None:
        """Stop all replies where they are. They go on after the next `publish`."""
        self._open.clear()
        while self._decoding:  # One that vLLM has yet to take misses the first abort.
            await self._llm.abort(list(self._decoding))
            await asyncio.sleep(_POLL_SECONDS)

    async def _generate(self, ticket: int, request: Request) -> Completion:
        draft = Draft(ticket, request)
        while not draft.done:
            if not self._open.is_set():
                await self._open.wait()
                continue
            self._decoding.add(name := uuid.uuid4().hex)
            try:
                await self._extend(name, draft)
            finally:
                self._decoding.remove(name)
        return draft.completion()

    async def _extend(self, name: str, draft: Draft) -> None:
        """To its end, or until it is interrupted."""
        from vllm import SamplingParams
        from vllm.inputs import tokens_input
        from vllm.sampling_params import RequestOutputKind

        request = draft.request
        options = SamplingParams(
            temperature=request.temperature,
            seed=draft.rng.getrandbits(63),
            max_tokens=request.max_tokens - len(draft.ids),
            stop_token_ids=list(request.stop_ids),
            ignore_eos=True,
            logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        prompt = tokens_input([*request.prompt_ids, *draft.ids])
        [result] = [output async for output in self._llm.generate(prompt, options, name)]
        [reply] = result.outputs
        for token, row in zip(reply.token_ids, reply.logprobs or (), strict=True):
            draft.append(token, row[token].logprob, self._version)
        if not draft.done and self._open.is_set():
            raise RuntimeError(f"a reply ended as {reply.finish_reason!r}")

    def _tell(self, method: str, *arguments: str) -> list[Any]:
        """Call a method of `vllm_worker.Extension` in every worker."""
        return self._wait(self._llm.collective_rpc(method, args=arguments))

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(_explained(coroutine), self._loop).result()


def engine_arguments(config: WorkerSettings, path: str, device: torch.device) -> dict[str, Any]:
    """Every limit follows from our own, so that none can conflict with another."""
    sampler, context = config.sampler, config.max_context_tokens
    value_bytes = getattr(torch, config.model.dtype).itemsize
    one_reply = (context + _SPARE_KV_TOKENS) * kv_values_per_token(load_model_config(path))
    training, on_gpu = config.trains, device.type == "cuda"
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
