"""One call into the user's code, with its time limit and the handling of its errors."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

from agent_trainer.errors import UserError
from agent_trainer.hosting.alarm import Alarm, alarm
from agent_trainer.hosting.random_state import RandomState
from agent_trainer.user_code.faults import HookError, HookTimeoutError, raised

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    """A call of a method of an adapter, which is our wrapper around the user's object."""

    what: str  # For messages, as in `step()`.
    method: Callable[..., Any]
    args: tuple[Any, ...]
    seconds: float
    random: RandomState | None = None  # The random state of the episode that makes the call.

    def make(self, adapter: Any) -> Any:
        """Calls the method and returns its result. If that is awaitable, pass it to `finish`."""
        own_generators = self.random.in_use() if self.random else nullcontext()
        try:
            with own_generators, alarm(self.seconds), self._blaming_the_hook():
                return self.method(adapter, *self.args)
        except Alarm:
            raise self.timeout() from None

    async def finish(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        try:
            async with asyncio.timeout(self.seconds):
                with self._blaming_the_hook(), own_cancellation_as_error():
                    return await (self.random.awaiting(result) if self.random else result)
        except TimeoutError:
            raise self.timeout() from None

    def timeout(self) -> HookTimeoutError:
        return HookTimeoutError.of(self.what, self.seconds)

    @contextmanager
    def _blaming_the_hook(self) -> Iterator[None]:
        try:
            yield
        except (UserError, HookError):
            raise
        except (Exception, SystemExit) as error:
            raise HookError(raised(self.what, error)) from error


@contextmanager
def own_cancellation_as_error() -> Iterator[None]:
    """Turns a hook's CancelledError into a RuntimeError, unless its own task is being cancelled."""
    try:
        yield
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("it awaited something that was cancelled").with_traceback(
            error.__traceback__
        ) from None


def then(result: Any, check: Callable[[Any], T]) -> T | Awaitable[T]:
    """Returns `check(result)`, or an awaitable of it, so one adapter serves sync and async code."""

    async def later() -> T:
        return check(await result)

    return later() if inspect.isawaitable(result) else check(result)


def is_async(function: Any) -> bool:
    """Whether this is an async function, or an object whose `__call__` is async."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
