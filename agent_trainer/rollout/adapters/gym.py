"""Wraps a gymnasium environment, with the optional methods that the trainer can use."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from agent_trainer.errors import one_line
from agent_trainer.hosting.call import is_async, then
from agent_trainer.hosting.host import Adapter
from agent_trainer.plain import plain
from agent_trainer.user_code.faults import HookError, place_of, truth

_OPTIONAL = (
    "legal_actions",
    "teacher",
    "optimal_action",
    "score_reply",
    "remember",
    "problems",
    "preflight",
    "reseed",
)


@dataclass(frozen=True)
class Step:
    observation: str
    info: dict[str, Any]
    rewards: dict[str, float]
    terminated: bool = False
    truncated: bool = False


@dataclass(frozen=True)
class Abilities:
    methods: frozenset[str]
    own_process: bool
    in_thread: bool
    reusable: bool
    is_async: bool
    players: tuple[str, ...]  # Empty unless it is a game of several.
    max_instances: int | None
    uses_signals: bool  # Only ours say so. The calls of others always get a main thread.


class EnvAdapter(Adapter):
    """Calls the environment, and returns plain data: checked, copied and safe to write as JSON.

    A method returns an awaitable where the environment's own is async.
    """

    has_state = True

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build, self._env = build, None

    def open(self) -> None:
        self._env = self._build()

    def abilities(self) -> Abilities:
        methods = frozenset(name for name in _OPTIONAL if callable(self._attribute(name)))
        inner = getattr(self._env, "unwrapped", self._env)
        names = ("reset", "step", "close", *methods)
        awaits = any(is_async(getattr(env, n, None)) for env in (self._env, inner) for n in names)
        return Abilities(
            methods=methods,
            own_process=bool(self._attribute("own_process")),
            in_thread=bool(self._attribute("in_thread")),
            reusable=bool(self._attribute("reusable")),
            is_async=awaits,
            players=self._players(),
            max_instances=self._attribute("max_instances"),
            uses_signals=bool(self._attribute("_uses_signals")),
        )

    def reset(self, seed: int, options: dict[str, Any]) -> Any:
        def first_step(result: Any) -> Step:
            observation, info = result
            step = Step(_text(observation, "the observation"), _info(dict(info)), {})
            return _of_game(step, self._players())

        return self._call("reset", first_step, seed=seed, options=options)

    def system_prompt(self) -> Any:
        """The environment's system prompt, or None if it has none. Read it after `reset`."""
        if callable(prompt := self._attribute("system_prompt")):
            return self._call("system_prompt", _text)
        return _text(prompt, "system_prompt") if prompt else None

    def step(self, action: str) -> Any:
        return self._call("step", lambda result: _of_game(_step(result), self._players()), action)

    def score_reply(self, reply: str) -> Any:
        def named(score: Any) -> dict[str, float]:
            return _rewards(score if isinstance(score, Mapping) else {"reply": score})

        return self._call("score_reply", named, reply)

    def remember(self, reply: str) -> Any:
        return self._call("remember", _text, reply)

    def reseed(self, seed: int) -> Any:
        if isinstance(self._env, gymnasium.Env):
            self._env.unwrapped.np_random = np.random.default_rng(seed)
        return self._call("reseed", lambda _: None, seed) if self._attribute("reseed") else None

    def teacher(self) -> Any:
        return self._call("teacher", _text)

    def legal_actions(self) -> Any:
        return self._call("legal_actions", lambda actions: list(map(str, actions)))

    def optimal_action(self) -> Any:
        return self._call("optimal_action", lambda action: action)

    def problems(self) -> Any:
        return self._call("problems", lambda listed: None if listed is None else list(listed))

    def preflight(self) -> Any:
        return self._call("preflight", lambda _: None)

    def close(self) -> Any:
        return self._call("close", lambda _: None) if self._attribute("close") else None

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(getattr(self._env, "unwrapped", None), EzPickle):
            raise TypeError("a copy of an EzPickle environment would lose the episode's state")
        return vars(self)

    def _call(self, name: str, check: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
        method = self._attribute(name)

        def checked(result: Any) -> Any:
            try:
                return check(result)
            except (TypeError, ValueError) as error:
                raise HookError(
                    f"{name}(){place_of(method)} returned something unusable: {one_line(error)}"
                ) from error

        return then(method(*args, **kwargs), checked)

    def _players(self) -> tuple[str, ...]:
        return tuple(map(str, self._attribute("player_names") or ()))

    def _attribute(self, name: str) -> Any:
        """Finds an attribute through any wrappers. Unlike hasattr, it hides no property's error."""
        env: Any = self._env
        while getattr(env, "__dict__", {}).get(name, getattr(type(env), name, None)) is None:
            if not isinstance(env, gymnasium.Wrapper):
                return None
            env = env.env
        return getattr(env, name)


def _step(result: Any) -> Step:
    if len(result := tuple(result)) != 5:
        raise ValueError(
            f"it has {len(result)} values: return observation, reward, terminated, truncated, info"
        )
    observation, reward, terminated, truncated, info = result
    info = dict(info)
    rewards = _rewards(info.pop("reward_breakdown", None) or {"env": reward})
    if abs(rest := _rewards({"env": reward})["env"] - math.fsum(rewards.values())) > 1e-6:
        rewards["other"] = rewards.get("other", 0.0) + rest
    text = _text(observation, "the observation")
    ends = _flag(terminated, "terminated"), _flag(truncated, "truncated")
    return Step(text, _info(info), rewards, *ends)


def _of_game(step: Step, players: tuple[str, ...]) -> Step:
    """Checks that a step of a game of several players names only those players."""
    if not players:
        return step
    rewards = step.info["player_rewards"] = _rewards(step.info.get("player_rewards") or {})
    mover = [] if step.terminated or step.truncated else [step.info.get("player")]
    if unknown := [name for name in (*mover, *rewards) if name not in players]:
        raise ValueError(
            'info["player"] and the keys of info["player_rewards"] must be among '
            f"{', '.join(players)}, and {unknown[0]!r} is not"
        )
    return step


def _info(info: dict[str, Any]) -> dict[str, Any]:
    """`info` as plain data. Flags become bools first, or a tensor's False would become text."""
    if info.get("success") is not None:
        info["success"] = truth(info["success"], 'info["success"]')
    if not isinstance(info.get("invalid_action"), str | None):  # Text may give the reason.
        info["invalid_action"] = _flag(info["invalid_action"], 'info["invalid_action"]')
    return plain(info)


def _flag(value: Any, name: str) -> bool:
    """A flag as a bool. A count or a list may stand for one, but text or a fraction is an error."""
    if value and isinstance(value, str | float | np.floating):
        return truth(value, name)
    return bool(value)


def _text(value: object, what: str = "its result") -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be text, not {type(value).__name__}")
    return value


def _rewards(parts: Mapping[Any, Any]) -> dict[str, float]:
    rewards = {str(name): float(value) for name, value in parts.items()}
    if not all(map(math.isfinite, rewards.values())):
        raise ValueError(f"a reward is not finite: {rewards}")
    return rewards
