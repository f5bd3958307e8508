"""A gymnasium environment seen through our contract, in which most parts are optional."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from agent_trainer.rollout.env_loading import make_env
from agent_trainer.rollout.reply import DEFAULT_SYSTEM_PROMPT
from agent_trainer.schema import EnvConfig

_OPTIONAL = (
    "legal_actions",
    "teacher",
    "optimal_action",
    "score_reply",
    "remember",
    "problems",
    "preflight",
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


class EnvAdapter:
    """Everything it returns is plain data: checked, copied, and safe to write as JSON."""

    def __init__(self, config: EnvConfig) -> None:
        self._config = config

    def open(self) -> Abilities:
        self._env = make_env(self._config)
        methods = frozenset(name for name in _OPTIONAL if callable(self._attribute(name)))
        return Abilities(methods, *(bool(self._attribute(n)) for n in ("own_process", "in_thread")))

    def reset(self, seed: int, options: dict[str, Any]) -> tuple[Step, str]:
        """The first observation, and the system prompt."""
        observation, info = self._env.reset(seed=seed, options=options)
        prompt = self._attribute("system_prompt") or DEFAULT_SYSTEM_PROMPT
        prompt = _text(prompt() if callable(prompt) else prompt, "system_prompt")
        return Step(_text(observation, "the observation"), plain(dict(info)), {}), prompt

    def step(self, action: str) -> Step:
        observation, reward, terminated, truncated, info = self._env.step(action)
        info = dict(info)
        rewards = _rewards(info.pop("reward_breakdown", None) or {"env": reward})
        if abs(rest := _rewards({"env": reward})["env"] - math.fsum(rewards.values())) > 1e-6:
            rewards["other"] = rewards.get("other", 0.0) + rest
        text = _text(observation, "the observation")
        return Step(text, plain(info), rewards, bool(terminated), bool(truncated))

    def score_reply(self, reply: str) -> dict[str, float]:
        score = self._attribute("score_reply")(reply)
        return _rewards(score if isinstance(score, Mapping) else {"reply": score})

    def remember(self, reply: str) -> str:
        return _text(self._attribute("remember")(reply), "remember()")

    def teacher(self) -> str:
        return _text(self._attribute("teacher")(), "teacher()")

    def legal_actions(self) -> list[str]:
        return [str(action) for action in self._attribute("legal_actions")()]

    def optimal_action(self) -> str | None:
        return self._attribute("optimal_action")()

    def problems(self) -> list[Any] | None:
        problems = self._attribute("problems")()
        return None if problems is None else list(problems)

    def preflight(self) -> None:
        self._attribute("preflight")()

    def close(self) -> None:
        if hasattr(self, "_env"):
            self._env.close()

    def _attribute(self, name: str) -> Any:
        """Look through wrappers. Unlike hasattr, this lets a property's own errors through."""
        env: Any = self._env
        while inspect.getattr_static(env, name, None) is None:
            if not isinstance(env, gymnasium.Wrapper):
                return None
            env = env.env
        return getattr(env, name)


def plain(value: Any) -> Any:
    """A copy that strict JSON can hold. NaN and the infinities become None."""
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    return str(value)


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be text, not {type(value).__name__}")
    return value


def _rewards(parts: Mapping[Any, Any]) -> dict[str, float]:
    rewards = {str(name): float(value) for name, value in parts.items()}
    if not all(map(math.isfinite, rewards.values())):
        raise ValueError(f"a reward is not finite: {rewards}")
    return rewards
