"""`sampler=vllm`: vLLM's async engine, which runs the model in processes of its own.

`vllm` is imported inside functions, because it is an extra and reads its settings on import.
"""

import asyncio
import os
import threading
import uuid
from collections.abc import Collection, Coroutine
from concurrent import futures
from typing import Any, TypeVar

import torch

from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.environment_variables import LOOPBACK_INTERFACE, variables
from agent_trainer.errors import UserError, one_line
from agent_trainer.model.weights import Checksums
from agent_trainer.sampler.drawing import OpenReply
from agent_trainer.sampler.interface import Completion, Request, Weights
from agent_trainer.sampler.vllm_delivery import Delivery
from agent_trainer.sampler.vllm_settings import Launch, engine_arguments

T = TypeVar("T")

_POLL_SECONDS = 0.02  # The longest that a new request waits to be handed over.
_MOST_ALLOWED_IDS = 1024  # The limit for one request in vLLM's V2 model runner, which GPUs use.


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
        self,
        config: WorkerSettings,
        launch: Launch,
        device: torch.device,
        gpus: str | None,
        adapter_settings: dict[str, Any],
    ) -> None:
        """`gpus` is the engine's CUDA_VISIBLE_DEVICES, or None to keep this process's."""
        self._launch, self._adapter_settings = launch, adapter_settings
        arguments = engine_arguments(config, launch, device)
        self._delivery = Delivery(self._tell, "weight_transfer_config" in arguments)
        self._can_sleep = config.trains
        self._version, self._asleep = 0, False
        self._running: dict[futures.Future[Completion], int] = {}
        self._decoding: set[str] = set()
        self._open = asyncio.Event()
        self._open.set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        os.environ.update(_DEFAULTS | os.environ)
        with variables(_PRIVATE | ({"CUDA_VISIBLE_DEVICES": gpus} if gpus else {})):
            self._llm = self._wait(_start(arguments))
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
        """Frees vLLM's device memory until the next `publish`.

        Weights that `publish` will send again are dropped. Others wait in host memory.
        """
        if self._can_sleep and not self._asleep:
            self._wait(self._interrupt())
            self._wait(self._llm.sleep(level=2 if self._launch.gets_weights else 1, mode="wait"))
            self._asleep = True

    def publish(self, version: int, weights: Weights | None) -> Checksums:
        if weights is not None and self._launch.gets_weights:
            self.sleep()  # This makes room for the weights that are on their way.
        if self._asleep:
            self._wait(self._llm.wake_up(["weights"]))
        else:
            self._wait(self._interrupt())
            self._wait(self._llm.pause_generation(mode="wait", clear_cache=True))
        held = {} if weights is None else self._send(weights)
        torch.cuda.empty_cache()  # Frees the last chunk, before vLLM's cache wants that memory.
        self._wait(
            self._llm.wake_up(["kv_cache"]) if self._asleep else self._llm.resume_generation()
        )
        self._version, self._asleep = version, False
        self._loop.call_soon_threadsafe(self._open.set)
        return held

    def close(self) -> None:
        self._wait(_stop(self._llm))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._delivery.close()

    def _send(self, weights: Weights) -> Checksums:
        """Sends the weights, and returns the checksums on which all of vLLM's workers agree."""
        if self._launch.adapter_rank:
            first, *others = self._delivery.send_adapter(weights, self._adapter_settings)
        else:
            first, *others = self._delivery.send_weights(weights)
        return {name: n for name, n in first.items() if all(o.get(name) == n for o in others)}

    async def _interrupt(self) -> None:
        """Stop all replies where they are. They go on after the next `publish`."""
        self._open.clear()
        while self._decoding:  # A request that vLLM has yet to take misses the first abort.
            await self._llm.abort(list(self._decoding))
            await asyncio.sleep(_POLL_SECONDS)

    async def _generate(self, ticket: int, request: Request) -> Completion:
        reply = OpenReply(ticket, request)
        while not reply.done:
            if not self._open.is_set():
                await self._open.wait()
                continue
            self._decoding.add(name := uuid.uuid4().hex)
            try:
                await self._extend(name, reply)
            finally:
                self._decoding.remove(name)
        return reply.completion()

    async def _extend(self, name: str, reply: OpenReply) -> None:
        """Samples the reply to its end, or until it is interrupted.

        Under a grammar it samples only one token, because vLLM's own grammars cannot go on from
        part of a reply, and need not give our masks.
        """
        from vllm import SamplingParams
        from vllm.inputs import tokens_input
        from vllm.lora.request import LoRARequest
        from vllm.sampling_params import RequestOutputKind

        request = reply.request
        options = SamplingParams(
            temperature=request.temperature,
            seed=reply.rng.getrandbits(63),
            max_tokens=1 if reply.matcher else request.max_tokens - len(reply.ids),
            allowed_token_ids=self._allowed_ids(reply),
            stop_token_ids=list(request.stop_ids),
            ignore_eos=True,
            logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        prompt = tokens_input([*request.prompt_ids, *reply.ids])
        adapter = LoRARequest(*self._delivery.adapter) if self._delivery.adapter else None
        outputs = self._llm.generate(prompt, options, name, lora_request=adapter)
        [result] = [output async for output in outputs]
        reply.preemptions += result.metrics.num_preemptions
        [new] = result.outputs
        for token, row in zip(new.token_ids, new.logprobs or (), strict=True):
            reply.append(token, row[token].logprob, self._version)
        is_as_asked = reply.done or (reply.matcher and new.token_ids)
        if not is_as_asked and self._open.is_set():
            raise RuntimeError(f"a reply ended as {new.finish_reason!r}")

    def _allowed_ids(self, reply: OpenReply) -> list[int] | None:
        allowed = reply.matcher.allowed_ids() if reply.matcher else None
        if (
            allowed
            and len(allowed) > _MOST_ALLOWED_IDS
            and self._llm.vllm_config.use_v2_model_runner
        ):
            raise ValueError(
                f"a grammar allows {len(allowed)} tokens, and its default runner takes "
                f"{_MOST_ALLOWED_IDS}: set VLLM_USE_V2_MODEL_RUNNER=0."
            )
        return allowed

    def _tell(self, method: str, *arguments: str | int) -> list[Any]:
        """Call a method of `vllm_worker.Extension` in every worker."""
        return self._wait(self._llm.collective_rpc(method, args=arguments))

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(_explained(coroutine), self._loop).result()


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
            "VLLM_LOGGING_LEVEL=INFO for more. If it ran out of memory, lower "
            "sampler.cache_share or sampler.max_batch_replies. sampler=native needs no vLLM"
        ) from error
