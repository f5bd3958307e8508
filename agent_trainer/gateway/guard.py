"""What every request passes first: the path's prefixes, the token, and the limits on its body."""

import hmac
import ipaddress
import os
import re
from collections.abc import Callable, Container

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_trainer.errors import UserError
from agent_trainer.gateway.bodies import Bodies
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
    """Admits or refuses a request, and puts `task`, `key` and the parsed `body` in its state."""

    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        episode_keys: Container[str],
        max_body_mb: float,
        note_refused_groups: Callable[[Refusal, int], None] | None = None,
    ) -> None:
        self._app, self._token, self._episode_keys = app, token, episode_keys
        self._bodies, self._note_refused_groups = Bodies(max_body_mb), note_refused_groups

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = _PREFIXES.fullmatch(scope["path"])
        assert match is not None
        token, task, path = match.groups()
        request = Request({**scope, "path": path, "raw_path": path.encode()}, receive)
        key = self._key_of(request)
        holds_groups = path.startswith("/scored_data")
        try:
            self._admit(request, token or "", key)
            body = await self._bodies.read(request, holds_groups)
            request.scope["state"] = {"task": task, "key": key, "body": body}
        except Refusal as refusal:
            if holds_groups and self._note_refused_groups:
                self._note_refused_groups(refusal, 1)
            await refusal.response(path)(scope, receive, send)
        except ClientDisconnect:
            return
        else:
            await self._app(request.scope, receive, send)

    def _key_of(self, request: Request) -> str:
        """The API key, from a Bearer token (OpenAI's clients) or `x-api-key` (Anthropic's)."""
        bearer = request.headers.get("authorization", "").partition(" ")[2].strip()
        keys = bearer, request.headers.get("x-api-key", "").strip()
        return max(
            keys, key=lambda key: (key in self._episode_keys, self._is_token(key), bool(key))
        )

    def _is_token(self, text: str) -> bool:
        return self._token is not None and hmac.compare_digest(text.encode(), self._token.encode())

    def _admit(self, request: Request, token: str, key: str) -> None:
        if self._token is None:  # A page in the user's browser can reach loopback too.
            host = re.sub(r":\d*$", "", request.headers.get("host", "localhost")).strip("[]")
            if "origin" in request.headers or not _is_loopback(host):
                raise Refusal(403, f"browsers and other host names need {TOKEN_VARIABLE} to be set")
            return
        knows = self._is_token(token) or self._is_token(key)
        if not knows and not (
            request.scope["path"].startswith("/v1/") and key in self._episode_keys
        ):
            raise Refusal(
                401,
                "send the api_key of an episode that is still open. A client in another process "
                f"can send the trainer's {TOKEN_VARIABLE}, as a Bearer token or as /token/<it> in "
                "the URL",
                "invalid_api_key",
            )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
