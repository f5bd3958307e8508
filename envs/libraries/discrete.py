"""A text view of any gymnasium environment that has discrete actions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from envs.base import StepResult, reply
from envs.libraries import without_reasoning


@dataclass(frozen=True)
class _View:
    rules: str
    actions: tuple[str, ...]  # In gymnasium's order.
    describe: Callable[[Any, Any], str]  # Takes the unwrapped environment and its observation.
    is_won: Callable[[float], bool] | None = None  # Takes the reward that ended the episode.


def _hand(_: Any, observation: Any) -> str:
    total, dealer, has_ace = observation
    ace = "yes" if has_ace else "no"
    return (
        f"Your sum: {total} | Dealer shows: {'ace' if dealer == 1 else dealer} | Usable ace: {ace}"
    )


def _taxi(env: Any, state: int) -> str:
    row, column, passenger, destination = env.decode(state)
    rows = ["".join(cell.decode() for cell in line) for line in env.desc]
    where = "in the taxi" if passenger == 4 else f"at {'RGYB'[passenger]}"
    facts = f"Taxi: ({row}, {column}) | Passenger: {where} | Destination: {'RGYB'[destination]}"
    return "\n".join([*rows, facts])


def _lake(env: Any, state: int) -> str:
    cells = env.desc.astype(str)
    cells.flat[state] = "P"
    return "\n".join(map(" ".join, cells))


def _numbers(_: Any, observation: Any) -> str:
    if isinstance(observation, np.ndarray):
        observation = np.array2string(observation, precision=3, separator=", ")
    return f"Observation: {observation}"


_VIEWS = {
    "Blackjack": _View(
        "Play Blackjack. Get closer to 21 than the dealer, without going over.",
        ("Stick", "Hit"),
        _hand,
        lambda reward: reward > 0,
    ),
    "Taxi": _View(
        "Drive the taxi to the passenger, pick them up, and drop them at their destination. "
        "Positions are (row, column) from (0, 0) at the top left, and | is a wall.",
        ("South", "North", "East", "West", "Pickup", "Dropoff"),
        _taxi,
        lambda _: True,
    ),
    "FrozenLake": _View(
        "You are P, on a frozen lake. Reach G, and do not step into a hole, H.",
        ("Left", "Down", "Right", "Up"),
        _lake,
        lambda reward: reward > 0,
    ),
    "CliffWalking": _View(
        "You are x. Reach T, and do not step on the cliff, C.",
        ("Up", "Right", "Down", "Left"),
        lambda env, _: env.render().strip(),
        lambda _: True,
    ),
}


class DiscreteEnv(gymnasium.Env[str, str]):
    """`config/env/gymnasium.yaml` explains the arguments."""

    def __init__(self, name: str, options: dict[str, Any] | None = None) -> None:
        family = next((known for known in _VIEWS if name.startswith(known)), "")
        drawn: dict[str, Any] = {"render_mode": "ansi"} if family == "CliffWalking" else {}
        self._env = gymnasium.make(name, disable_env_checker=True, **drawn | (options or {}))
        if not isinstance(space := self._env.action_space, gymnasium.spaces.Discrete):
            raise ValueError(
                f"the actions of {name} are {space}, and not discrete: if they are text, choose "
                "env=custom"
            )
        numbers = [int(space.start) + n for n in range(space.n)]
        unknown = _View(f"Earn the most reward in {name}.", tuple(map(str, numbers)), _numbers)
        self._view = _VIEWS.get(family, unknown)
        self._actions = dict(zip(map(str.lower, self._view.actions), numbers, strict=True))
        self.system_prompt = (
            f"{self._view.rules} Think inside <think> and </think>, then give one of these "
            f"actions inside <answer> and </answer>: {', '.join(self._view.actions)}."
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, _ = self._env.reset(seed=int(self.np_random.integers(2**63)))
        return self._observe(False if self._view.is_won else None)

    def step(self, action: str) -> StepResult:
        """Makes the move. An invalid reply makes a random one, or stalling that way could pay."""
        said = without_reasoning(action).rpartition("<answer>")[2].partition("</answer>")[0]
        number = self._actions.get(said.strip().removesuffix(".").lower())
        move = (
            int(self.np_random.choice(list(self._actions.values()))) if number is None else number
        )
        self._state, paid, terminated, truncated, own = self._env.step(move)
        reward, is_won = float(paid), self._view.is_won
        success = terminated and is_won(reward) if is_won else own.get("is_success")
        observation, info = self._observe(success)
        return observation, reward, terminated, truncated, info | {"invalid_action": number is None}

    def reseed(self, seed: int) -> None:
        self._env.unwrapped.np_random = self.np_random

    def legal_actions(self) -> list[str]:
        return list(self._view.actions)

    def teacher(self) -> str:
        """A reply with a random action, which teaches the format and nothing about good play."""
        return reply("", str(self.np_random.choice(self._view.actions)))

    def close(self) -> None:
        self._env.close()

    def _observe(self, success: Any) -> tuple[str, dict[str, Any]]:
        text = self._view.describe(self._env.unwrapped, self._state)
        return text, {"state_key": text, "success": success}
