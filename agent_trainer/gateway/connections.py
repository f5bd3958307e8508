"""Accepts connections up to a limit, so that the process never runs out of file descriptors."""

import asyncio
import json
import resource
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_trainer.gateway.refusal import Refusal

_SPARE_FILES = 384  # For the rest of the run: its files, Ray's sockets and its hooks' pipes.
_FEWEST_CONNECTIONS = 16
_ACCEPTED_AT_ONCE = 128
_PRESSURE_SECONDS = 10  # For this long after the limit is hit, silent connections are closed.
_SILENT_SECONDS = 0.4
_IDLE_SECONDS = 1.0  # Within this time, a client that got an answer is likely to ask again.
_TICK_SECONDS = 0.1

Peer = tuple[str, int]


def affordable(wanted: int) -> int:
    """How many of `wanted` connections the open-file limit allows, after trying to raise it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _SPARE_FILES
    if soft != resource.RLIM_INFINITY and soft < needed:
        highest = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        with suppress(ValueError, OSError):  # macOS has a further limit of its own.
            resource.setrlimit(resource.RLIMIT_NOFILE, (highest, hard))
            soft = highest
        return min(wanted, max(_FEWEST_CONNECTIONS, soft - _SPARE_FILES))
    return wanted


class Connections:
    """Tracks open connections. At the limit, it closes a silent one to make room for a new one."""

    def __init__(self, most: int, notice: Callable[[str], None]) -> None:
        self._most, self._notice = most, notice
        self._open: dict[Peer, asyncio.Transport] = {}
        # When each peer last sent data, oldest first: those yet to send a whole request, and those
        # between requests. A peer that is waiting for an answer is in neither.
        self._unserved: dict[Peer, float] = {}
        self._idle: dict[Peer, float] = {}
        self._arriving: set[asyncio.Task[None]] = set()
        self._pressed_until = 0.0
        reason = (
            f"the gateway holds its limit of {most} connections: close idle ones, or raise "
            "gateway.max_connections and ulimit -n"
        )
        self._reason, self._refusal = reason, _raw_response(Refusal(503, reason))

    def watching(self, app: ASGIApp) -> ASGIApp:
        """Wraps the app that answers complete requests, so a peer is not evicted while it waits."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            peer = scope["client"]
            self._unserved.pop(peer, None)
            self._idle.pop(peer, None)
            try:
                await app(scope, receive, send)
            finally:
                if peer in self._open:
                    self._idle[peer] = time.monotonic()

        return watched

    async def accept(self, listener: socket.socket, server: uvicorn.Server) -> None:
        """Hands connections to a server that has started, until this is cancelled."""
        loop, protocol = asyncio.get_running_loop(), self._protocol(server)
        listener.setblocking(False)
        try:
            while True:
                loop.add_reader(listener, self._accept_some, listener, protocol)
                await asyncio.sleep(_TICK_SECONDS)
                while time.monotonic() < self._pressed_until and self._evict(
                    self._unserved, _SILENT_SECONDS
                ):
                    pass
        finally:
            loop.remove_reader(listener)

    def _accept_some(self, listener: socket.socket, protocol: Callable[[], Any]) -> None:
        for _ in range(_ACCEPTED_AT_ONCE):
            if self._is_full and self._arriving:  # Arrivals may prove silent, and so evictable.
                return
            try:
                connection, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:  # Something else has used up the files. The next tick retries.
                self._notice(f"the gateway cannot accept a connection ({error}): raise ulimit -n")
                self._pressed_until = time.monotonic() + _PRESSURE_SECONDS
                asyncio.get_running_loop().remove_reader(listener)
                return
            if self._is_full and not self._make_room():
                self._turn_away(connection)
            else:
                self._arriving.add(task := asyncio.create_task(_connect(connection, protocol)))
                task.add_done_callback(self._arriving.discard)

    @property
    def _is_full(self) -> bool:
        return len(self._open) + len(self._arriving) >= self._most

    def _make_room(self) -> bool:
        """Closes a long-idle connection, or some that sent no request. Returns whether it did."""
        self._notice(self._reason)
        self._pressed_until = time.monotonic() + _PRESSURE_SECONDS
        if self._evict(self._idle, _IDLE_SECONDS):
            return True
        # In a flood, close the older half of the connections that have sent no request.
        count = min(_ACCEPTED_AT_ONCE, len(self._unserved) // 2)
        return sum(self._evict(self._unserved, 0) for _ in range(count)) > 0

    def _evict(self, heard: dict[Peer, float], seconds: float) -> bool:
        """Closes the longest-silent peer if it was silent for `seconds`. Returns whether it did."""
        peer = next(iter(heard), None)
        if peer is None or time.monotonic() - heard[peer] < seconds:
            return False
        transport = self._open[peer]
        self._forget(peer)
        if not transport.is_closing():
            transport.write(self._refusal)
            transport.close()
        return True

    def _turn_away(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):  # Its client may have gone.
            connection.setblocking(False)
            connection.send(self._refusal)
            connection.recv(2**20)  # Closing with bytes unread would reset it, and lose the answer.

    def _forget(self, peer: Peer) -> None:
        for known in (self._open, self._unserved, self._idle):
            known.pop(peer, None)

    def _protocol(self, server: uvicorn.Server) -> Callable[[], Any]:
        connections, base = self, server.config.http_protocol_class

        class Watched(base):  # type: ignore[valid-type,misc]
            def connection_made(self, transport: asyncio.Transport) -> None:
                super().connection_made(transport)
                connections._forget(self.client)
                connections._open[self.client] = transport
                connections._unserved[self.client] = time.monotonic()

            def data_received(self, data: bytes) -> None:
                for heard in (connections._unserved, connections._idle):
                    if heard.pop(self.client, None) is not None:
                        heard[self.client] = time.monotonic()
                super().data_received(data)

            def connection_lost(self, error: Exception | None) -> None:
                if connections._open.get(self.client) is self.transport:
                    connections._forget(self.client)
                super().connection_lost(error)

        return lambda: Watched(server.config, server.server_state, {})


async def _connect(connection: socket.socket, protocol: Callable[[], Any]) -> None:
    try:
        await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
    except OSError:  # Its client has gone already.
        connection.close()


def _raw_response(refusal: Refusal) -> bytes:
    body = json.dumps(refusal.body)
    headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
    return f"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\n{headers}\r\n\r\n{body}".encode()
