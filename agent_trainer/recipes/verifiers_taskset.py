"""An environment of the verifiers package, run by its own loop and scored by its own rubric."""

import logging
import re
import runpy
import signal
from contextvars import ContextVar
from typing import Any
from unittest import mock

from agent_trainer import HookError, LimitReached, Outcome, Policy, Taskset, UserError
from envs.libraries import require

_FAULT = re.compile("Error calling reward function|Math verification (failed|hit hard timeout)")
_reward_faults: ContextVar[list[str]] = ContextVar("reward_faults")


class _NoteRewardFaults(logging.Handler):
    """Collects reward errors from the log, since a rubric just scores a raising function as 0."""

    def emit(self, record: logging.LogRecord) -> None:
        if _FAULT.match(message := record.getMessage()):
            _reward_faults.get([]).append(message)


_HANDLER = _NoteRewardFaults(logging.WARNING)


class VerifiersTaskset(Taskset):
    """`config/env/verifiers.yaml` explains the arguments."""

    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        self._verifiers = verifiers = require("verifiers", "verifiers")
        with mock.patch.object(signal, "signal"):  # It would take over SIGINT and SIGTERM.
            if name.endswith(".py"):
                self._env = runpy.run_path(name)["load_environment"](**options or {})
            else:
                self._env = verifiers.load_environment(name, **options or {})
        if self._env.requires_group_rollouts:
            raise UserError(
                f"the rubric of {name} scores whole groups, which is not supported: give it "
                "functions that score one rollout, or write its reward for env=dataset"
            )
        logging.getLogger("verifiers").addHandler(_HANDLER)

    def rows(self) -> Any:
        dataset = self._env.build_dataset()
        return self._env.get_eval_dataset() if dataset is None else dataset

    def eval_rows(self) -> Any:
        return None if self._env.build_dataset() is None else self._env.build_eval_dataset()

    async def play(self, problem: Any, policy: Policy) -> Outcome:
        _reward_faults.set(faults := list[str]())
        result = await self._env.run_rollout(problem, self._client(policy), "policy", {})
        if faults:
            raise HookError(faults[0])
        if (error := result.get("error")) and not _is_the_models(error):
            raise HookError(f"the environment failed with {error['error_chain_repr']}")
        reward = result["reward"]
        return Outcome(reward, reward >= self._env.pass_threshold, metrics=result["metrics"])

    def _client(self, policy: Policy) -> Any:
        """A verifiers chat-completions client that calls the policy in place of a server."""
        verifiers, completion = self._verifiers, require("openai.types.chat", "verifiers")

        class Client(verifiers.OpenAIChatCompletionsClient):  # type: ignore[name-defined]
            async def get_native_response(
                self, prompt: Any, model: str, _: Any, tools: Any = None, **__: Any
            ) -> Any:
                try:
                    message = await policy.chat(prompt, tools or ())
                except LimitReached as limit:  # verifiers then scores the episode so far.
                    raise verifiers.OverlongPromptError(str(limit)) from limit
                choice = {"index": 0, "finish_reason": policy.turns[-1].finish_reason or "stop"}
                return completion.ChatCompletion(
                    id="",
                    created=0,
                    model=model,
                    object="chat.completion",
                    choices=[choice | {"message": message}],
                )

            async def raise_from_native_response(self, response: Any) -> None:
                """Accepts an empty reply as the model's answer, and raises no error."""

        return Client(None)


def _is_the_models(error: dict[str, str]) -> bool:
    """Whether the error is a bad tool call or an overlong prompt, which is scored as usual."""
    return error["error"].startswith(("Tool", "OverlongPrompt"))
