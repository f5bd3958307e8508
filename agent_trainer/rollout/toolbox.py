"""Tools that are known only once a connection is open, such as those of a server."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from agent_trainer.errors import one_line
from agent_trainer.rollout.adapters.tools import ToolResult
from agent_trainer.user_code.faults import HookError, HookTimeoutError

Offered = Sequence[tuple[Mapping[str, Any], Callable[..., Awaitable[Any]]]]


class Toolbox(ABC):
    """A set of tools with a connection for each episode. List it among a task's tools."""

    @abstractmethod
    def connect(self) -> AbstractAsyncContextManager[Offered]:
        """Gives a pair for each tool: its schema in OpenAI's form, and an async function.

        If a function raises, the model is told the error. `HookError` fails the episode instead,
        and so does a connection that breaks.
        """


class Connection:
    """One episode's use of a toolbox.

    A separate asyncio task holds the connection. Some libraries cancel the holding task when a
    connection breaks, or wrap its exceptions, and this keeps both away from the episode.
    """

    def __init__(self, toolbox: Toolbox, seconds: float) -> None:
        self._toolbox, self._seconds = toolbox, seconds
        self._is_ready, self._is_over = asyncio.Event(), asyncio.Event()
        self._functions: dict[str, Callable[..., Awaitable[Any]]] = {}
        self._fault: Exception | None = None
        self.schemas: list[dict[str, Any]] = []

    @classmethod
    @asynccontextmanager
    async def open(cls, toolbox: Toolbox, seconds: float) -> AsyncIterator["Connection"]:
        connection = cls(toolbox, seconds)
        holder = asyncio.create_task(connection._hold())
        try:
            await connection._until_ready()
            yield connection
        finally:
            connection._is_over.set()
            if connection._is_ready.is_set():
                await asyncio.wait([holder], timeout=seconds)
            holder.cancel()

    def has(self, name: str) -> bool:
        return name in self._functions

    async def use(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        limit = asyncio.timeout(self._seconds)
        try:
            async with limit:
                return ToolResult(str(await self._functions[name](**arguments)))
        except HookError:
            raise
        except Exception as error:
            if limit.expired():  # The model's arguments may have made it hang.
                timeout = HookTimeoutError.of(f"the tool {name}", self._seconds)
                return ToolResult.of_error(str(timeout))
            self._check()
            return ToolResult.of_error(one_line(error))

    async def _until_ready(self) -> None:
        try:
            await asyncio.wait_for(self._is_ready.wait(), self._seconds)
        except TimeoutError:
            raise HookTimeoutError.of(f"connecting to {self._toolbox}", self._seconds) from None
        self._check()

    async def _hold(self) -> None:
        try:
            async with self._toolbox.connect() as offered:
                self.schemas = [dict(schema) for schema, _ in offered]
                self._functions = {schema["function"]["name"]: use for schema, use in offered}
                self._is_ready.set()
                await self._is_over.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._fault = error
            self._is_ready.set()

    def _check(self) -> None:
        if self._fault:
            raise HookError(f"{self._toolbox} failed with {one_line(self._fault)}") from self._fault
