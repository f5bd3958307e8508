"""The tools of an MCP server."""

import json
import os
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from agent_trainer import HookError, Toolbox
from envs.libraries import require


class ToolError(Exception):
    """The server ran the tool, and it failed."""


@dataclass(frozen=True)
class McpServer(Toolbox):
    """An MCP server as a source of tools, with one session for each episode.

        at.train(dataset=rows, rewards=[exact], tools=[at.McpServer("http://127.0.0.1:8000/mcp")])

    `server` is the server's URL, or a command that starts a server on standard input and output.
    """

    server: str

    def __str__(self) -> str:
        return f"the MCP server {self.server}"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[list[tuple[dict[str, Any], Any]]]:
        """Opens a session, and gives all the tools that the server lists."""
        mcp = require("mcp", "mcp")
        target: Any = self.server
        if not self.server.startswith(("http://", "https://")):
            program, *arguments = shlex.split(self.server)
            target = mcp.StdioServerParameters(command=program, args=arguments, env={**os.environ})
        async with mcp.Client(target) as client:
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
            yield [(_schema(tool), self._caller(client, tool.name)) for tool in tools]

    def _caller(self, client: Any, name: str) -> Callable[..., Awaitable[str]]:
        mcp = require("mcp", "mcp")

        async def call(**arguments: Any) -> str:
            try:
                result = await client.call_tool(name, arguments)
            except mcp.MCPError as error:
                if error.code == mcp.types.INVALID_PARAMS:  # The model's mistake.
                    raise
                raise HookError(f"{self} failed: {error}") from error
            if result.is_error:
                raise ToolError(_text(result))
            return _text(result)

        return call


def _schema(tool: Any) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description or ""}
    return {"type": "function", "function": function | {"parameters": tool.input_schema}}


def _text(result: Any) -> str:
    parts = [getattr(part, "text", f"[{part.type}, which is not shown]") for part in result.content]
    if not parts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(parts)
