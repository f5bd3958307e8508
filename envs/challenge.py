"""The proposer's side of a challenger, as an environment."""

from typing import Any

from envs.base import StepResult, TextEnv


class Rejected(Exception):
    """The proposal is not a valid task. `reason` is a short name, which the run counts."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class Challenge(TextEnv):
    """The environment in which a proposer writes one kind of task.

    A subclass takes the arguments of the solver's environment. `parse` and `validate` may raise
    `Rejected`. Any other error fails the episode, which is then not scored.
    """

    def prompt(self) -> str:
        """The request for one task. `self.np_random` may vary it."""
        raise NotImplementedError

    def parse(self, answer: str) -> Any:
        raise NotImplementedError

    def validate(self, proposal: Any) -> Any:
        """Checks the proposal, and returns it with anything that the check worked out."""
        raise NotImplementedError

    def problem(self, proposal: Any) -> dict[str, Any]:
        """What the solver's `reset` gets as `options["problem"]`. Equal `id`s are duplicates."""
        raise NotImplementedError

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        return self.prompt(), {"state_key": "start"}

    def step(self, action: str) -> StepResult:
        try:
            task = self.problem(self.validate(self.parse(action)))
        except Rejected as rejected:
            return "Rejected.", 0.0, True, False, {"rejection": rejected.reason}
        if "id" not in task:
            raise ValueError("problem() must give an id, so that duplicates can be told")
        return "Accepted.", 0.0, True, False, {"task": task}
