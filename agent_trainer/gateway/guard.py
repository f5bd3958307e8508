"""What every request passes first: the path's prefixes, the token, and the limits on its body."""

import hmac
import ipaddress
import os
import re
import zlib
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_trainer.errors import UserError
from agent_trainer.gateway.refusal import Refusal

TOKEN_VARIABLE = "AGENT_TRAINER_TOKEN"

# Some clients can be given nothing but a URL.
_PREFIXES = re.compile(r"(?:/token/([^/]*))?(?:/task/([^/]+))?(.*)", re.S)


def read_token(host: str) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not _is_loopback(host):
        raise UserError(
            f"gateway.host={host} opens the model to other machines: set {TOKEN_VARIABLE} to a "
            "secret, such as the output of openssl rand -hex 24"
        )
    if token and not re.fullmatch(r"[\w~.-]{16,}", token, re.A):
        raise UserError(
            f"{TOKEN_VARIABLE} needs 16 or more letters, digits, - or _, so that it fits in a URL: "
            "use the output of openssl rand -hex 24"
        )
    return token or None


class Guard:
    """Leaves `task`, `key` and the parsed `body` in the request's state."""

    def __init__(
        self, app: ASGIApp, token: str | None, max_mb: float, is_episode_key: Callable[[str], bool]
    ) -> None:
        self._app, self._token, self._max_mb = app, token, max_mb
        self._is_episode_key = is_episode_key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = _PREFIXES.fullmatch(scope["path"])
        assert match is not None
        token, task, path = match.groups()
        request = Request({**scope, "path": path, "raw_path": path.encode()}, receive)
        key = request.headers.get("authorization", "").partition(" ")[2].strip()
        try:
            self._admit(request, token or "", key)
            request.scope["state"] = {"task": task, "key": key, "body": await self._body(request)}
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        except ClientDisconnect:
            return
        else:
            await self._app(request.scope, receive, send)

    def _admit(self, request: Request, token: str, key: str) -> None:
        if self._token is None:  # A page in the user's browser can reach loopback too.
            host = re.sub(r":\d*$", "", request.headers.get("host", "localhost")).strip("[]")
            if "origin" in request.headers or not _is_loopback(host):
                raise Refusal(403, f"browsers and other host names need {TOKEN_VARIABLE} to be set")
            return
        knows = any(hmac.compare_digest(t.encode(), self._token.encode()) for t in (token, key))
        if not knows and not (
            request.scope["path"].startswith("/v1/") and self._is_episode_key(key)
        ):
            raise Refusal(
                401,
                f"send the trainer's {TOKEN_VARIABLE} as a Bearer token or as /token/<it> in the "
                "URL. An episode's key serves in its place only while the episode is open",
                "invalid_api_key",
            )

    async def _body(self, request: Request) -> Any:
        limit, encoding = int(self._max_mb * 2**20), request.headers.get("content-encoding", "")
        too_large = Refusal(
            413, f"the body is over {self._max_mb:g} MB: send less, or raise gateway.max_body_mb"
        )
        if encoding.lower() not in ("", "identity", "gzip"):
            raise Refusal(415, f"Content-Encoding {encoding} is not supported: use gzip or none")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        data = bytearray()
        async for chunk in request.stream():
            data += chunk
            if len(data) > limit:
                raise too_large
        body = _gunzip(data, limit + 1) if encoding.lower() == "gzip" else data
        if len(body) > limit:
            raise too_large
        try:  # This parser also refuses NaN, lone surrogates, and nesting past 200 levels.
            return from_json(body.removeprefix(b"\xef\xbb\xbf") or b"{}", allow_inf_nan=False)
        except ValueError as error:
            raise Refusal(
                400, f"the body must be JSON with no NaN, nested 200 levels at most: {error}"
            ) from error


def _gunzip(data: bytearray, most: int) -> bytes:
    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, most)
    except zlib.error as error:
        raise Refusal(400, f"the body is not gzip, though its header says so: {error}") from error


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
