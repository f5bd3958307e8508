"""A two-armed bandit. Which arm pays more can be learnt only from rewards."""

from collections.abc import Sequence
from typing import Any

from envs.base import StepResult, TextEnv, check_share, reply, verdict


class BanditEnv(TextEnv):
    """Success is pulling the better arm, even if it pays nothing. See `config/env/bandit.yaml`."""

    def __init__(
        self,
        arms: Sequence[str] = ("Phoenix", "Dragon"),
        chances: Sequence[float] = (0.2, 0.8),
        prompt: str = "bandit",
    ) -> None:
        if not _is_pair(arms) or len({str(arm).casefold() for arm in arms}) != 2:
            raise ValueError(f"arms must be two different names, as in [Left,Right], not {arms!r}")
        if not _is_pair(chances) or chances[0] == chances[1]:
            raise ValueError(f"chances must be two different numbers, not {chances!r}")
        for chance in chances:
            check_share("each of chances", chance)
        super().__init__(prompt)
        self._arms, self._chances = list(map(str, arms)), list(chances)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._shown = [self._arms[index] for index in self.np_random.permutation(2)]
        self._pays = self.np_random.random(2) < self._chances
        observation = f"Pull one arm: {' or '.join(self._shown)}."
        return observation, {"state_key": observation, "success": False}

    def step(self, action: str) -> StepResult:
        for arm, chance, pays in zip(self._arms, self._chances, self._pays, strict=True):
            if arm.casefold() == action.strip().casefold():
                return verdict(chance == max(self._chances), reward=float(pays))
        return verdict(False, valid=False)

    def reseed(self, seed: int) -> None:
        self._pays = self.np_random.random(2) < self._chances

    def legal_actions(self) -> list[str]:
        return list(self._shown)

    def optimal_action(self) -> str:
        return self._arms[self._chances.index(max(self._chances))]

    def teacher(self) -> str:
        """A reply with the first arm shown, which teaches the format and not the better arm."""
        return reply("Either arm may be the better one.", self._shown[0])


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2
