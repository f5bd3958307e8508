"""The rollout of a dataset's row: the model replies, and tools answer until it calls none."""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from agent_trainer.chat.tool_schemas import tool_schema
from agent_trainer.errors import UserError
from agent_trainer.hosting.call import Call, is_async
from agent_trainer.hosting.host import Host, Hosted, Limits
from agent_trainer.rollout.adapters.tools import FunctionTool, ToolEnvironment, ToolResult, tools_of
from agent_trainer.rollout.outcome import Ending
from agent_trainer.rollout.policy import LimitReached, Policy
from agent_trainer.rollout.toolbox import Connection, Toolbox
from agent_trainer.trajectory import EndReason
from agent_trainer.user_code.faults import HookError, name_of

_MAX_FAULTS_SHOWN = 5

_log = logging.getLogger(__name__)


class Tool(Protocol):
    """A function that the model may call. It has type hints and a docstring, and may be async.

        def multiply(a: int, b: int) -> int:
            '''Multiplies two whole numbers.'''
            return a * b

    The model is told the result as text. If the tool raises, the model is told the error, and the
    call counts in `train/tool_errors`. For tools that share state, use an `environment_factory`.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments that the model wrote, by name."""


@dataclass(frozen=True)
class Environment:
    """The tools and the host of an `environment_factory`, as found from one trial instance."""

    host: Host
    name: str
    schemas: list[dict[str, Any]]
    has_reward: bool

    @classmethod
    def of(cls, factory: Callable[[], Any], limits: Limits) -> "Environment":
        label, adapter = f"the environment_factory {name_of(factory)}", ToolEnvironment(factory)
        try:
            Call(label, ToolEnvironment.open, (), limits.timeout_seconds).make(adapter)
        except HookError as error:
            raise UserError(str(error)) from error
        instance, tools = adapter.instance(), tools_of(adapter.instance())
        methods = [*tools.values(), *(getattr(instance, n, None) for n in ("reset", "get_reward"))]
        host = Host(
            label,
            partial(ToolEnvironment, factory),
            limits,
            "loop" if any(map(is_async, methods)) else "auto",
            reusable=bool(getattr(instance, "reusable", False)),
        )
        schemas = list(map(tool_schema, tools.values()))
        return cls(host, type(instance).__name__, schemas, hasattr(instance, "get_reward"))


class ToolRollout:
    """The built-in tool loop. Its outcome's `last_info` holds the reward functions' inputs."""

    def __init__(
        self,
        functions: Mapping[str, Host],
        schemas: list[Any],
        environment: Environment | None,
        toolboxes: Sequence[Toolbox],
        seconds: float,
    ) -> None:
        self._functions, self.schemas, self.environment = functions, schemas, environment
        self._toolboxes, self._seconds = toolboxes, seconds
        self._faults_shown: set[str] = set()
        self.hands_over_environment = False  # Whether a reward function takes the object.

    @classmethod
    @asynccontextmanager
    async def open(
        cls, listed: Sequence[Tool | Toolbox], factory: Callable[[], Any] | None, limits: Limits
    ) -> AsyncIterator["ToolRollout"]:
        tools = [one for one in listed if not isinstance(one, Toolbox)]
        toolboxes = [one for one in listed if isinstance(one, Toolbox)]
        async with AsyncExitStack() as stack:
            functions, schemas = {}, list(map(tool_schema, tools))
            for tool, name in zip(tools, _names(schemas), strict=True):
                make = partial(FunctionTool, tool)
                host = Host(f"the tool {name}", make, limits, "loop" if is_async(tool) else "auto")
                functions[name] = await stack.enter_async_context(aclosing(host))
            if environment := Environment.of(factory, limits) if factory else None:
                await stack.enter_async_context(aclosing(environment.host))
                schemas += environment.schemas
            for toolbox in toolboxes:
                schemas += await _schemas_of(toolbox, limits.timeout_seconds)
            if repeated := [name for name in _names(schemas) if _names(schemas).count(name) > 1]:
                raise UserError(f"two tools are named {repeated[0]}: rename one")
            yield cls(functions, schemas, environment, toolboxes, limits.timeout_seconds)

    async def __call__(self, row: dict[str, Any], policy: Policy) -> Ending:
        async with self._lend() as env, AsyncExitStack() as stack:
            connections = [
                await stack.enter_async_context(Connection.open(toolbox, self._seconds))
                for toolbox in self._toolboxes
            ]
            prompt = await self._prompt(row, env)
            messages = as_messages(prompt)
            given, results = len(messages), list[ToolResult]()
            reason = await self._converse(
                policy, messages, partial(self._use, env, connections), results
            )
            record = {"prompt": prompt, "completion": messages[given:]}
            if env and self.environment and self.environment.has_reward:
                record["environment_reward"] = await env.call(ToolEnvironment.get_reward)
            if env and self.hands_over_environment:
                record["environment"] = await env.call(ToolEnvironment.for_rewards)
        errors = sum(result.fault is not None for result in results)
        counts = {"tool_calls": len(results), "tool_errors": errors} if self.schemas else {}
        return Ending(reason=reason, last_info=record, counts=counts)

    async def first_messages(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        async with self._lend() as env:
            return as_messages(await self._prompt(row, env))

    def _lend(self) -> Any:
        return self.environment.host.lend() if self.environment else nullcontext()

    async def _prompt(self, row: dict[str, Any], env: Hosted | None) -> Any:
        """The row's prompt, with what the environment's `reset` adds to its last user message."""
        prompt, added = (
            row.get("prompt") or "",
            await env.call(ToolEnvironment.reset, row) if env else "",
        )
        if isinstance(prompt, str):
            if not prompt + added:
                raise HookError("the row has no prompt, and reset() returned none")
            return prompt + added
        users = [message for message in prompt if message["role"] == "user"]
        if added and users and isinstance(users[-1]["content"], list):
            users[-1]["content"].append({"type": "text", "text": added})
        elif added and users:
            users[-1]["content"] = (users[-1]["content"] or "") + added
        elif added:
            prompt.append({"role": "user", "content": added})
        return prompt

    async def _converse(
        self,
        policy: Policy,
        messages: list[Any],
        use: Callable[[str, str], Awaitable[ToolResult]],
        results: list[ToolResult],
    ) -> EndReason:
        """Adds to `messages` and to `results`, until the model calls no tool or meets a limit."""
        while True:
            try:
                reply = await policy.chat(messages, self.schemas)
            except LimitReached as limit:
                if not policy.turns:
                    raise
                return limit.reason
            messages.append(reply)
            if not (calls := [call["function"] for call in reply.get("tool_calls", ())]):
                return "terminated"
            policy.annotate(sent_action=policy.turns[-1].action)
            for call in calls:
                results.append(result := await use(call["name"], call["arguments"]))
                messages.append({"role": "tool", "name": call["name"], "content": result.text})
                if result.fault is not None:
                    policy.annotate(failure_cause="failed tool")

    async def _use(
        self, env: Hosted | None, connections: list[Connection], name: str, written: str
    ) -> ToolResult:
        if name not in (known := _names(self.schemas)):
            return ToolResult.of_error(f"there is no tool {name}. Choose from {', '.join(known)}")
        if not isinstance(arguments := parsed_arguments(written), dict):
            return ToolResult.of_error("the arguments must be a JSON object")
        if connection := next((one for one in connections if one.has(name)), None):
            result = await connection.use(name, arguments)
        elif env and name not in self._functions:  # If this fails, the episode's state is lost.
            result = await env.call(ToolEnvironment.use, name, arguments, what=f"the tool {name}")
        else:
            try:
                async with self._functions[name].lend() as tool:
                    result = await tool.call(FunctionTool.use, arguments, what=f"the tool {name}")
            except HookError as error:  # The model's arguments may have made it hang.
                result = ToolResult.of_error(str(error))
        if result.fault:
            self._report(name, result.fault)
        return result

    def _report(self, name: str, fault: str) -> None:
        """Warns of a failed call, once for each tool and kind of error, up to a limit."""
        kind = f"{name} {fault.partition(':')[0]}"
        if kind not in self._faults_shown and len(self._faults_shown) < _MAX_FAULTS_SHOWN:
            self._faults_shown.add(kind)
            _log.warning("the tool %s failed, and the model was told so: %s", name, fault)


async def _schemas_of(toolbox: Toolbox, seconds: float) -> list[dict[str, Any]]:
    """Connects once to list a toolbox's tools. Every episode is shown this list."""
    try:
        async with Connection.open(toolbox, seconds) as connection:
            return connection.schemas
    except HookError as fault:
        raise UserError(f"cannot list the tools: {fault}") from fault


def as_messages(prompt: Any) -> list[dict[str, Any]]:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)


def parsed_arguments(written: str) -> Any:
    """A call's arguments parsed as JSON, or the text itself if it is not JSON."""
    try:
        return json.loads(written)
    except (ValueError, RecursionError):
        return written


def _names(schemas: Sequence[Mapping[str, Any]]) -> list[str]:
    return [schema["function"]["name"] for schema in schemas]
