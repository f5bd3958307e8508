"""Starts and stops the gateway. It listens before the model loads and after the last step."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from fastapi import FastAPI

from agent_trainer import console
from agent_trainer.chat.template import Chat
from agent_trainer.concurrency import supervised
from agent_trainer.config.schema import Config, GatewayConfig
from agent_trainer.errors import UserError
from agent_trainer.gateway.app import Server, model_app
from agent_trainer.gateway.atropos import generate as generate_route
from agent_trainer.gateway.atropos import routes as atropos_routes
from agent_trainer.gateway.connections import Connections, affordable
from agent_trainer.gateway.generation import Generator
from agent_trainer.gateway.guard import Guard, read_token
from agent_trainer.gateway.outside_calls import OutsideCall
from agent_trainer.gateway.state import Gateway
from agent_trainer.gateway.swarm import routes as swarm_routes
from agent_trainer.gateway.swarm import status as status_routes
from agent_trainer.sampler.pool import SamplerPool

_TICK_SECONDS = 0.1
_FAREWELL_SECONDS = 10  # For callers to hear that the run has finished.
_EVALUATION_GAP_SECONDS = 1.5  # Time for a client to claim its next evaluation episode.


@asynccontextmanager
async def open_gateway(config: Config, folder: Path) -> AsyncIterator[Gateway | None]:
    """Listens for the duration of the block. Yields None if the run has no outside task."""
    if not config.outside:
        yield None
        return
    token, gateway = read_token(config.gateway.host), Gateway(config, folder)
    connections = Connections(affordable(config.gateway.max_connections), gateway.notice)
    app, max_body_mb = connections.watching(_app(gateway)), config.gateway.max_body_mb
    server = Server(Guard(app, token, gateway.swarm.by_key, max_body_mb, gateway.note_refused))
    with closing(_listen(config.gateway)) as listener:
        host, port = listener.getsockname()[:2]
        console.say(f"Gateway: http://{f'[{host}]' if ':' in host else host}:{port}")
        serving = asyncio.create_task(server.serve([]))
        accepting = asyncio.create_task(connections.accept(listener, server))
        try:
            yield gateway
        finally:
            accepting.cancel()
            server.should_exit = True
            await serving
            await gateway.appender.synced()


@asynccontextmanager
async def serving(
    gateway: Gateway | None, pool: SamplerPool, chat: Chat, vocabulary: int
) -> AsyncIterator[None]:
    """Lets the gateway sample during the block. A sampler error in any request is raised here."""
    if gateway is None:
        yield
        return
    faults: list[Exception] = []

    async def tend() -> None:
        while not (faults or gateway.appender.fault):
            gateway.expire()
            await asyncio.sleep(_TICK_SECONDS)
        raise gateway.appender.fault or faults[0]

    gateway.swarm.recover()
    console.say(
        f"Waiting for the outside data of {', '.join(gateway.inboxes)}. "
        "A step is printed once its whole batch has come and is trained."
    )
    with closing(Generator(pool, chat, vocabulary, faults.append)) as gateway.generator:
        async with supervised() as tasks:
            tending = tasks.create_task(tend())
            yield
            tending.cancel()


async def farewell(gateway: Gateway) -> None:
    """Stay until callers know that the run has finished, and have evaluated its last weights."""
    gateway.finished, started = True, time.monotonic()
    episodes, untold = gateway.swarm.open.values(), len(gateway.uninformed)
    while True:
        now = time.monotonic()
        if len(gateway.uninformed) < untold and gateway.swarm.pools:
            untold, gateway.last_evaluation = len(gateway.uninformed), now
        unaware = now - started < _FAREWELL_SECONDS and (gateway.uninformed or episodes)
        evaluating = now - gateway.last_evaluation < _EVALUATION_GAP_SECONDS
        if not (unaware or evaluating or any(episode.evaluation for episode in episodes)):
            return
        await asyncio.sleep(_TICK_SECONDS)


def _app(gateway: Gateway) -> FastAPI:
    async def health() -> dict[str, str]:
        gateway.ready()
        return {"status": "ok"}

    app = model_app(gateway.config, OutsideCall)
    app.state.gateway = gateway
    app.get("/health")(health)
    for routes in (generate_route, swarm_routes, status_routes, atropos_routes):
        app.include_router(routes.router)
    return app


def _listen(config: GatewayConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family, backlog=4096)
    except (OSError, UnicodeError, TypeError) as error:
        raise UserError(
            f"the gateway cannot listen on {config.host}:{config.port} ({error}): "
            "choose another gateway.port or gateway.host"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
