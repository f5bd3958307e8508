"""Reads a request's JSON body, and refuses an oversized one before it costs time or memory."""

import asyncio
import zlib
from typing import Any

from pydantic_core import from_json
from starlette.requests import Request

from agent_trainer.gateway.refusal import Refusal

_STALLED_SECONDS = 60
_BODIES_AT_ONCE = 16  # Bodies of the largest size that may arrive at once, or more smaller ones.
_USUAL_MB = 32
_VALUES_A_MB = 2**16  # Parsed, a number takes some 40 bytes, and an empty object over 60.


class Bodies:
    def __init__(self, max_mb: float) -> None:
        self._max_mb, self._limit = max_mb, int(max_mb * 2**20)
        self._max_values = int(max(max_mb, _USUAL_MB) * _VALUES_A_MB)
        self._room = _BODIES_AT_ONCE * max(self._limit, _USUAL_MB * 2**20)

    async def read(self, request: Request, holds_groups: bool) -> Any:
        """Returns the parsed body. With `holds_groups`, NaN and any count of numbers may occur."""
        encoding = request.headers.get("content-encoding", "").lower()
        if encoding not in ("", "identity", "gzip"):
            raise Refusal(415, f"Content-Encoding {encoding} is not supported: use gzip or none")
        self._check_size(int(request.headers.get("content-length", 0)))
        body = await self._received(request)
        if encoding == "gzip":
            self._check_size(len(body := _gunzip(body, self._limit + 1)))
        if len(body) > self._max_values:
            self._check_values(body, b'[{:"' if holds_groups else b"[{,")
        try:  # This parser also refuses lone surrogates, and nesting past 200 levels.
            return from_json(
                body.removeprefix(b"\xef\xbb\xbf") or b"{}", allow_inf_nan=holds_groups
            )
        except ValueError as error:
            raise Refusal(
                400, f"the body must be JSON with no NaN, nested 200 levels at most: {error}"
            ) from error

    async def _received(self, request: Request) -> bytes:
        chunks, size, loop = [], 0, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_STALLED_SECONDS) as stall:
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size, self._room = size + len(chunk), self._room - len(chunk)
                    self._check_size(size)
                    if self._room < 0:
                        raise Refusal(503, "too many large bodies are arriving: try again shortly")
                    stall.reschedule(loop.time() + _STALLED_SECONDS)
        except TimeoutError:
            raise Refusal(
                408, f"the body stopped for {_STALLED_SECONDS} s: send it again"
            ) from None
        finally:
            self._room += size
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise Refusal(
                413,
                f"the body is over {self._max_mb:g} MB: send less, or raise gateway.max_body_mb",
            )

    def _check_values(self, body: bytes, marks: bytes) -> None:
        """Refuses too many values, by counting the marks that start them, in 1% of parsing time."""
        if sum(map(body.count, marks)) > self._max_values:
            raise Refusal(
                400,
                f"the body has over {self._max_values:,} values, which is more than any prompt "
                "that fits the context: send less, or raise gateway.max_body_mb",
            )


def _gunzip(data: bytes, most: int) -> bytes:
    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, most)
    except zlib.error as error:
        raise Refusal(400, f"the body is not gzip, though its header says so: {error}") from error
