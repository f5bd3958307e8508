"""A function of the user's that takes a seat in a game."""

from collections.abc import Callable
from typing import Any

from agent_trainer.hosting.call import then
from agent_trainer.hosting.host import Adapter
from agent_trainer.user_code.faults import HookError, describe


class OpponentAdapter(Adapter):
    def __init__(self, function: Callable[[str, list[str]], Any]) -> None:
        self._function = function

    def move(self, observation: str, legal_actions: list[str]) -> Any:
        """The function's action, or an awaitable of it."""

        def checked(action: Any) -> str:
            if not isinstance(action, str):
                who = describe("opponent", self._function)
                raise HookError(f"{who} returned {action!r:.80}: it must return its move as text")
            return action

        return then(self._function(observation, legal_actions), checked)
