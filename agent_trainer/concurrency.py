"""Runs coroutines concurrently. The first error cancels the others, and is raised unwrapped."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def supervised() -> AsyncIterator[asyncio.TaskGroup]:
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Awaits coroutines concurrently and lists their results. An error cancels the others."""
    async with supervised() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
    return [task.result() for task in tasks]
