"""An OpenEnv server, with one WebSocket session for each episode."""

import asyncio
import json
import re
from typing import Any

import gymnasium
import httpx

from envs.base import StepResult, check_count
from envs.libraries import require, without_reasoning

_PAUSES_SECONDS = (0.05, 0.1, 0.2, 0.5, 1, 2, 4)  # For a server to free the last episode's session.

_action_schemas: dict[str, dict[str, Any]] = {}  # By the server's address.


class OpenEnvEnv(gymnasium.Env[str, str]):
    """`config/env/openenv.yaml` explains the arguments."""

    def __init__(
        self, address: str, sessions: int = 1, options: dict[str, Any] | None = None
    ) -> None:
        if not re.match(r"https?://", address):
            raise ValueError("env.id must be the server's address, as in http://127.0.0.1:8000")
        check_count("sessions", sessions, 1)
        require("websockets", "openenv")
        self._address, self._options = address.rstrip("/"), options or {}
        self._socket: Any = None
        self.max_instances = sessions

    async def preflight(self) -> None:
        async with httpx.AsyncClient(timeout=30) as client:
            response = await client.get(f"{self._address}/schema")
        _action_schemas[self._address] = response.raise_for_status().json()["action"]

    async def reset(  # type: ignore[override]
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        schema = _action_schemas[self._address]
        fields = {name: one for name, one in schema["properties"].items() if name != "metadata"}
        result = await self._begin({**self._options, "seed": seed})
        self._text_field, self._uses_tools = _text_field(schema, fields), "tool_name" in fields
        if self._uses_tools:
            tools = _data(await self._send("step", {"type": "list_tools"}))["observation"]["tools"]
            self.system_prompt = (
                'To use a tool, reply with only {"tool_name": its name, "arguments": {...}}. '
                f"The tools are:\n{json.dumps(tools)}"
            )
        elif not self._text_field:
            wanted = json.dumps(schema | {"properties": fields})
            self.system_prompt = f"Reply with only a JSON object that fits this schema:\n{wanted}"
        return _text(result["observation"]), _success(result["observation"])

    async def step(self, action: str) -> StepResult:  # type: ignore[override]
        try:
            answer = await self._send("step", self._action(without_reasoning(action)))
        except ValueError as error:
            return _invalid(str(error))
        if answer["type"] == "error" and answer["data"].get("code") == "VALIDATION_ERROR":
            return _invalid(json.dumps(answer["data"].get("errors")))
        result = _data(answer)
        seen = result["observation"]
        return _text(seen), result.get("reward") or 0.0, result["done"], False, _success(seen)

    async def close(self) -> None:  # type: ignore[override]
        if self._socket:
            socket, self._socket = self._socket, None
            await socket.close()

    def _action(self, reply: str) -> dict[str, Any]:
        """Converts a reply to the server's action. Raises ValueError if the reply holds none."""
        if self._text_field:
            return {self._text_field: reply}
        action = json.loads(reply[reply.find("{") : reply.rfind("}") + 1] or "null")
        if not isinstance(action, dict):
            raise ValueError("it holds no JSON object")
        return action | ({"type": "call_tool"} if self._uses_tools else {})

    async def _begin(self, arguments: dict[str, Any]) -> dict[str, Any]:
        websockets = require("websockets", "openenv")
        for pause in _PAUSES_SECONDS:
            await self.close()
            self._socket = await websockets.connect(f"ws{self._address[4:]}/ws", max_size=2**26)
            try:
                answer = await self._send("reset", arguments)
            except websockets.ConnectionClosed:  # A full server gives its reason, and hangs up.
                answer = json.loads(await self._socket.recv())
            if answer["data"].get("code") != "CAPACITY_REACHED":
                return _data(answer)
            await asyncio.sleep(pause)
        most = answer["data"].get("max_sessions")
        raise RuntimeError(f"the server is full at {most} session(s): lower env.sessions")

    async def _send(self, kind: str, data: dict[str, Any]) -> dict[str, Any]:
        await self._socket.send(json.dumps({"type": kind, "data": data}))
        return json.loads(await self._socket.recv())


def _text_field(schema: dict[str, Any], fields: dict[str, Any]) -> str | None:
    """The field that takes the whole reply, if an action is just one free text."""
    names = schema.get("required") or list(fields)
    field = fields[names[0]] if len(names) == 1 else {}
    is_text = field.get("type") == "string" and "enum" not in field
    return names[0] if is_text and "tool_name" not in fields else None


def _data(answer: dict[str, Any]) -> dict[str, Any]:
    if answer["type"] == "error":
        raise RuntimeError(f"the server failed: {answer['data'].get('message')}")
    return answer["data"]


def _text(observation: dict[str, Any]) -> str:
    """The observation for the model, without metadata: a lone text as it is, or else JSON."""
    shown = {
        n: v for n, v in observation.items() if n not in ("metadata", "success") and v is not None
    }
    if len(shown) == 1 and isinstance(text := next(iter(shown.values())), str):
        return text
    return json.dumps(shown, ensure_ascii=False)


def _success(observation: dict[str, Any]) -> dict[str, Any]:
    said = observation.get("success", (observation.get("metadata") or {}).get("success"))
    return {"success": said} if isinstance(said, bool) else {}


def _invalid(reason: str) -> StepResult:
    return f"That is no valid action: {reason}", 0.0, False, False, {"invalid_action": True}
