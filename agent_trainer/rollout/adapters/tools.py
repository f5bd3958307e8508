"""Tools: plain functions, and the methods of an object that lasts for one episode."""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from agent_trainer.errors import one_line
from agent_trainer.hosting.call import then
from agent_trainer.hosting.host import Adapter
from agent_trainer.hosting.pickling import Portable
from agent_trainer.rollout.adapters.reward import taken_by
from agent_trainer.user_code.faults import HookError, finite, place_of, place_of_error

_NOT_TOOLS = ("reset", "get_reward")


@dataclass(frozen=True)
class ToolResult:
    text: str  # What the model is told.
    fault: str | None = None  # What the user is told, if the call failed.

    @classmethod
    def of_error(cls, reason: str, place: str = "") -> "ToolResult":
        return cls(f"Error: {reason}", reason + place)


class FunctionTool(Adapter):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def use(self, arguments: dict[str, Any]) -> Any:
        return _use(self._function, arguments)


class ToolEnvironment(Adapter):
    """The object that an `environment_factory` makes."""

    has_state = True

    def __init__(self, factory: Callable[[], Any]) -> None:
        self._factory = factory

    def open(self) -> None:
        self._instance = self._factory()

    def instance(self) -> Any:
        return self._instance

    def for_rewards(self) -> Portable:
        """The instance, for rewards. A reusable one is copied, as it may be reset before then."""
        held = Portable(self._instance)
        return copy.copy(held) if getattr(self._instance, "reusable", False) else held

    def reset(self, row: dict[str, Any]) -> Any:
        """The text to append to the prompt, which may be empty."""
        if (reset := getattr(self._instance, "reset", None)) is None:
            return ""

        def checked(text: Any) -> str:
            if not isinstance(text, str | None):
                raise HookError(f"reset(){place_of(reset)} must return text or None: {text!r:.80}")
            return text or ""

        return then(reset(**taken_by(reset, row)), checked)

    def use(self, name: str, arguments: dict[str, Any]) -> Any:
        return _use(getattr(self._instance, name), arguments)

    def get_reward(self) -> Any:
        method = self._instance.get_reward

        def checked(reward: Any) -> float | None:
            try:
                return None if reward is None else finite(reward)
            except ValueError as error:
                raise HookError(f"get_reward(){place_of(method)} returned {error}") from error

        return then(method(), checked)


def tools_of(instance: Any) -> dict[str, Callable[..., Any]]:
    """The public methods of a tool environment, by name."""
    kinds = FunctionType, staticmethod, classmethod
    functions = inspect.getmembers_static(type(instance), lambda member: isinstance(member, kinds))
    names = (name for name, _ in functions if not name.startswith("_") and name not in _NOT_TOOLS)
    return {name: getattr(instance, name) for name in names}


def _use(tool: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls a tool, for a `ToolResult` or an awaitable of one. An exception is a result too."""

    def failed(error: Exception) -> ToolResult:
        return ToolResult.of_error(one_line(error), place_of_error(error) or place_of(tool))

    async def later(pending: Any) -> ToolResult:
        try:
            return ToolResult(str(await pending))
        except Exception as error:
            return failed(error)

    if isinstance(tool, functools.partial) and (bound := tool.keywords.keys() & arguments):
        return ToolResult.of_error(f"this tool has no argument {min(bound)}", place_of(tool))
    try:
        result = tool(**arguments)
    except Exception as error:
        return failed(error)
    return later(result) if inspect.isawaitable(result) else ToolResult(str(result))
