"""`Policy.serve`: the model's routes on a loopback port, for agents in the trainer's process."""

import asyncio
import contextvars
import secrets
import socket
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from fastapi import Request

from agent_trainer.chat.messages import Message
from agent_trainer.chat.transcript import Prompt
from agent_trainer.config.schema import Config
from agent_trainer.gateway.app import Server, model_app
from agent_trainer.gateway.calls import Answer, Call, ContextOverflow, Growing
from agent_trainer.gateway.guard import Guard
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.rollout.model_policy import ModelPolicy, Sampling
from agent_trainer.rollout.policy import Endpoint, LimitReached
from agent_trainer.rollout.served_policy import ServedPolicy


class Endpoints:
    """One server for the whole run. It starts when a rollout first asks for it."""

    def __init__(self, config: Config) -> None:
        self._config, self._served = config, dict[str, ServedPolicy]()
        self._running: tuple[Server, asyncio.Task[None]] | None = None

    @asynccontextmanager
    async def serve(self, policy: ModelPolicy) -> AsyncIterator[Endpoint]:
        """Yields an endpoint whose calls go to `policy`.

        If an SDK raises because a call passed the episode's limits, `LimitReached` is raised in its
        place.
        """
        if self._running is None:
            self._start()
        served = self._served[key := secrets.token_hex(24)] = ServedPolicy(policy)
        try:
            yield Endpoint(self._base_url, key)
        except Exception as error:
            if served.limit and _comes_from_a_refusal(error):
                raise served.limit from error
            raise
        finally:
            del self._served[key]

    async def aclose(self) -> None:
        if self._running:
            server, serving = self._running
            server.should_exit = True
            await serving

    def _start(self) -> None:
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        self._base_url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        app = model_app(self._config, self._call_of)
        secret = secrets.token_hex(24)  # Nobody is told it, so only an episode's key admits.
        server = Server(Guard(app, secret, self._served, self._config.gateway.max_body_mb))
        # The server outlives the episode that started it, so must not inherit its random state.
        serving = asyncio.create_task(server.serve([listener]), context=contextvars.Context())
        self._running = server, serving

    def _call_of(self, request: Request) -> Call:
        if (served := self._served.get(request.state.key)) is None:
            raise Refusal(401, "this key's episode has ended", "invalid_api_key")
        return _EndpointCall(served)


class _EndpointCall(Call):
    """A call through `Policy.serve`, with the same seeds, limits and pacing as `policy.chat`."""

    def __init__(self, served: ServedPolicy) -> None:
        super().__init__(served.chat, served.policy, served.limits)
        self._served, served.limit = served, None

    def chat_prompt(self, messages: Sequence[Message], tools: list[Any]) -> Prompt:
        return super().chat_prompt(self._served.edited(messages), tools)

    def replies(self, prompt: Prompt, sampling: Sampling, streamed: bool = False) -> Growing:
        self._served.count_turns(sampling.n)
        return self.policy.replies(prompt, sampling, streamed, self._paced)

    async def _paced(self, work: Coroutine[Any, Any, Any]) -> None:
        try:
            await self._served.paced(work)
        except Exception as error:
            raise Refusal(503, "the sampler failed, and the trainer is stopping") from error

    def _settle(self, options: Options) -> Sampling:
        served = self._served
        try:
            served.check_turns(options.n)
        except LimitReached as limit:
            served.limit = limit
            raise Refusal(400, f"the episode cannot go on, because {limit}") from limit
        sampling = options.settle(self.limits.max_reply_tokens, served.temperature, trained=True)
        return replace(sampling, seed=served.next_seed())

    def _overflowed(self, overflow: ContextOverflow, count: int) -> Answer:
        self._served.limit = LimitReached("context_full", str(overflow))
        raise overflow

    def _prompt_of_ids(self, ids: list[int]) -> Prompt:
        raise Refusal(400, "policy.serve() takes no token ids: send text")


def _comes_from_a_refusal(error: BaseException | None) -> bool:
    """Whether the error or one of its causes holds an HTTP 400 response, as SDK errors do."""
    while error and getattr(getattr(error, "response", None), "status_code", None) != 400:
        error = error.__cause__
    return error is not None
