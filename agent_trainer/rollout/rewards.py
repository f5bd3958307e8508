"""Scores a group of a dataset's episodes with the user's reward functions."""

import inspect
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from agent_trainer.concurrency import together
from agent_trainer.config.schema import DatasetConfig
from agent_trainer.errors import UserError
from agent_trainer.hosting.call import is_async
from agent_trainer.hosting.host import Host, Limits
from agent_trainer.rollout.adapters.reward import RewardAdapter, Scores, taken_by
from agent_trainer.rollout.outcome import paid
from agent_trainer.rollout.runner import failure
from agent_trainer.rollout.tool_rollout import parsed_arguments
from agent_trainer.trajectory import Episode
from agent_trainer.user_code.copies import own_copy
from agent_trainer.user_code.faults import HookError, describe, name_of

OFFERED = ("prompts", "completions", "completion_ids", "trainer_state", "log_metric", "log_extra")
_A_DAY = 24 * 3600.0

_log = logging.getLogger(__name__)


class Reward(Protocol):
    """A function that scores the completions of one group. It has TRL's shape, and may be async.

        def exact(prompts, completions, answer, **columns):
            return [float(text.strip() == right) for text, right in zip(completions, answer)]

    It is called by keyword. `prompts`, `completions`, `completion_ids` and each other column of
    the dataset are lists, with one entry for each episode. A completion is text if its prompt is
    text, and otherwise a list of messages. A value of None leaves this function out of that
    episode's sum. If the function raises, the group's episodes fail, and none is scored as 0. To
    fail one episode alone, give a `HookError` in place of its value.
    """

    def __call__(
        self, *args: Any, **kwargs: Any
    ) -> Sequence[float | None] | Awaitable[Sequence[float | None]]:
        """Returns a number or None for each completion."""


@dataclass(frozen=True)
class TrainerState:
    """The part of TRL's `trainer_state` that rewards with a schedule read."""

    global_step: int
    max_steps: int


@dataclass(frozen=True)
class _Function:
    name: str
    function: Reward
    weight: float
    host: Host
    sees_episodes: bool


class Scorer:
    """Applies a task's reward functions to a group. It reads the `last_info` of `ToolRollout`."""

    def __init__(
        self, functions: list[_Function], config: DatasetConfig, environment: str | None
    ) -> None:
        self._functions, self._success_at, self._environment = (
            functions,
            config.success_at,
            environment,
        )
        names = [*(function.name for function in functions), *filter(None, [environment])]
        if config.success_reward and config.success_reward not in names and not config.rollout:
            raise UserError(f"env.success_reward must be one of {', '.join(names)}")
        self._chosen, self._first = config.success_reward, next(iter(names), None)
        self._has_rollout, self._has_warned = bool(config.rollout), False
        self._rollout_pays = False  # Whether it has been seen to give a reward of its own.

    @property
    def success_rule(self) -> str | None:
        """A sentence that says what counts as success, or None if no threshold decides."""
        if self._success_at is None:
            return None
        reward = self._chosen or ("the first reward" if self._has_rollout else self._first)
        rule = f"Success means that {reward} gives {self._success_at:g} or more"
        return f"{rule}, unless the rollout says otherwise." if self._has_rollout else f"{rule}."

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        rewards: Sequence[Reward],
        config: DatasetConfig,
        environment: str | None,
        limits: Limits,
        from_factories: Collection[int] = (),
    ) -> AsyncIterator["Scorer"]:
        """Opens a scorer, with a host for each reward function.

        `environment` names the tool environment, if that has a reward of its own. The rewards whose
        indices are in `from_factories` are exempt from the usual time limit, and may take
        `episodes`.
        """
        async with AsyncExitStack() as stack:
            functions, names = [], [name_of(reward) for reward in rewards]
            for index, reward in enumerate(rewards):
                earlier = names[:index].count(names[index]) + (names[index] == environment)
                name = f"{names[index]}_{earlier + 1}" if earlier else names[index]
                if earlier and index in from_factories:  # Their notes would overwrite each other.
                    raise UserError(f"two rewards are named {names[index]}: give each its own name")
                make, placement = (
                    partial(RewardAdapter, reward),
                    "loop" if is_async(reward) else "auto",
                )
                own = replace(limits, timeout_seconds=_A_DAY) if index in from_factories else limits
                host = Host(f"the reward {name}", make, own, placement)  # type: ignore[arg-type]
                await stack.enter_async_context(aclosing(host))
                weight = config.reward_weights[index] if config.reward_weights else 1.0
                functions.append(_Function(name, reward, weight, host, index in from_factories))
            yield cls(functions, config, environment)

    @property
    def wants_environments(self) -> bool:
        """Whether a function can be given TRL's `environments`."""
        return any(taken_by(one.function, {"environments": None}) for one in self._functions)

    def check_arguments(self, columns: Collection[str], lacks_tokens: bool) -> None:
        """Refuses a function that asks for something that it would not get."""
        offered = [*OFFERED, *columns]
        if lacks_tokens:
            offered.remove("completion_ids")
        for one in self._functions:
            own = ["episodes"] if one.sees_episodes else []
            try:
                inspect.signature(one.function).bind(
                    **taken_by(one.function, dict.fromkeys(offered + own))
                )
            except TypeError as error:
                raise UserError(
                    f"{describe('reward', one.function)} cannot be called ({error}). "
                    f"It can take {', '.join(offered)}"
                ) from error

    async def score(
        self, row: dict[str, Any], episodes: list[Episode], state: TrainerState
    ) -> list[Episode]:
        played = [episode for episode in episodes if not episode.failed]
        self._rollout_pays |= any(turn.reward_breakdown for one in played for turn in one.turns)
        arguments: Callable[[], dict[str, Any]] = partial(_arguments, row, played, state)
        results = await together(
            self._ask(one, arguments() | ({"episodes": played} if one.sees_episodes else {}))
            for one in self._functions
            if played
        )
        scored = {episode.id: episode for episode in episodes}
        for index, episode in enumerate(played):
            own = (one if isinstance(one, HookError) else one.faults.get(index) for one in results)
            if fault := next(filter(None, own), None):
                ending = failure(fault)
                scored[episode.id] = _failed(replace(episode, end_reason=ending.reason), str(fault))
            else:
                scored[episode.id] = self._scored(episode, index, results)
        return [replace(episode, last_info={}) for episode in scored.values()]

    async def _ask(self, one: _Function, arguments: dict[str, Any]) -> Any:
        """Calls one reward. Its error is returned, since raising would cancel the other rewards."""
        try:
            async with one.host.lend() as hosted:
                return await hosted.call(RewardAdapter.score, arguments, what=one.host.label)
        except HookError as fault:
            return fault

    def _scored(self, episode: Episode, index: int, results: list[Scores]) -> Episode:
        parts, metrics, notes = {}, dict(episode.metrics), dict[str, Any]()
        logged = defaultdict[str, list[float]](list)
        for function, scores in zip(self._functions, results, strict=True):
            if (value := scores.values[index]) is not None:
                parts[function.name], metrics[f"reward/{function.name}"] = (
                    function.weight * value,
                    value,
                )
            for name, values in scores.metrics.items():
                logged[f"logged/{name}"] += values
            notes |= {name: one[index] for name, one in scores.columns.items() if index < len(one)}
        metrics |= {name: statistics.fmean(values) for name, values in logged.items()}
        if self._environment and (value := episode.last_info.get("environment_reward")) is not None:
            parts[self._environment] = metrics[f"reward/{self._environment}"] = value
        *turns, last = episode.turns
        last = replace(paid(last, parts), info={**last.info, **notes})
        lacks_a_part = self._rollout_pays and "limit" in episode.last_info
        if lacks_a_part or not any(turn.reward_breakdown for turn in (*turns, last)):
            return _failed(episode, self._why_unscored(episode))
        shared = math.fsum(parts.values())
        returns = {role: value + shared for role, value in episode.role_returns.items()}
        scored = replace(episode, turns=(*turns, last), metrics=metrics, role_returns=returns)
        return self._with_success(scored, self._chosen or _rollouts_first(episode) or self._first)

    def _with_success(self, episode: Episode, reward: str | None) -> Episode:
        """Sets `success`, if it is unset, by comparing the named reward with `success_at`.

        With no named reward the score is compared, except where the roles have separate returns.
        """
        if episode.success is not None or self._success_at is None:
            return episode
        if reward is None:
            return (
                episode
                if episode.role_returns
                else replace(episode, success=episode.score >= self._success_at)
            )
        if (value := episode.metrics.get(f"reward/{reward}")) is not None:
            return replace(episode, success=value >= self._success_at)
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "an episode got no value from the reward %s, which decides success. The success "
                "rate leaves such episodes out, and env.success_reward can name another reward",
                reward,
            )
        return replace(episode, unjudged=True)

    def _why_unscored(self, episode: Episode) -> str:
        if limit := episode.last_info.get("limit"):
            return f"the rollout was stopped before it gave a reward, because {limit}"
        if self._functions:
            others = " and every other reward" if self._functions[1:] else ""
            return f"{describe('reward', self._functions[0].function)}{others} returned None"
        return "the episode got no reward: return a number from the rollout or from get_reward()"


def _rollouts_first(episode: Episode) -> str | None:
    """The name of the first reward that a rollout gave, apart from those of its roles."""
    names = (name.removeprefix("reward/") for name in episode.metrics if name.startswith("reward/"))
    return next((name for name in names if name not in episode.role_returns), None)


def _failed(episode: Episode, error: str) -> Episode:
    return replace(episode, error=error, success=None, metrics={})


def _arguments(row: dict[str, Any], episodes: list[Episode], state: TrainerState) -> dict[str, Any]:
    """A reward function's arguments, copied so that none can change what another one sees."""
    columns = {name: [value] * len(episodes) for name, value in row.items() if name != "prompt"}
    prompts = [episode.last_info.get("prompt", row.get("prompt")) for episode in episodes]
    completions = list(map(_completion, episodes, prompts))
    columns |= {"prompts": prompts, "completions": completions}
    arguments: dict[str, Any] = {name: list(map(own_copy, its)) for name, its in columns.items()}
    if all(episode.turns[0].reply_ids for episode in episodes):  # An API gives no tokens.
        arguments["completion_ids"] = list(map(_completion_ids, episodes))
    if "environment" in episodes[0].last_info:
        arguments["environments"] = [episode.last_info["environment"] for episode in episodes]
    return arguments | {"trainer_state": state}


def _completion(episode: Episode, prompt: Any) -> Any:
    """The completion: the last reply to a text prompt, or all messages after a message prompt."""
    if not isinstance(prompt, list):
        return episode.turns[-1].output
    replies = [{"role": "assistant", "content": turn.output} for turn in episode.turns]
    return [_as_in_trl(message) for message in episode.last_info.get("completion", replies)]


def _as_in_trl(message: dict[str, Any]) -> dict[str, Any]:
    """A message in TRL's form, where a tool call's arguments are a dict and not JSON text."""
    if "tool_calls" not in message:
        return message
    functions = (call["function"] for call in message["tool_calls"])
    parsed = (one | {"arguments": parsed_arguments(one["arguments"])} for one in functions)
    return message | {"tool_calls": [{"type": "function", "function": one} for one in parsed]}


def _completion_ids(episode: Episode) -> list[int]:
    """The ids after the first prompt, or only the replies if later prompts do not extend it."""
    first, last = episode.turns[0], episode.turns[-1]
    if last.prompt_ids[: len(first.prompt_ids)] == first.prompt_ids:
        return list(last.prompt_ids[len(first.prompt_ids) :] + last.reply_ids)
    return [token for turn in episode.turns for token in turn.reply_ids]
