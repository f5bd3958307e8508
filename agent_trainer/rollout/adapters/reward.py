"""Calls a reward function in TRL's shape, and collects what it returns and logs."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_trainer.hosting.call import then
from agent_trainer.hosting.host import Adapter
from agent_trainer.plain import plain
from agent_trainer.user_code.faults import HookError, describe, finite
from envs.tables import column_name


@dataclass
class Scores:
    """What one reward function returned and logged for one group."""

    values: list[float | None] = field(default_factory=list)
    # Errors of single completions, by index.
    faults: dict[int, HookError] = field(default_factory=dict)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    columns: dict[str, list[Any]] = field(default_factory=dict)  # A value for each completion.

    def log_metric(self, name: str, value: float) -> None:
        self.metrics.setdefault(str(name), []).append(finite(value))

    def log_extra(self, column: str, values: Iterable[Any]) -> None:
        self.columns.setdefault(str(column), []).extend(plain(list(values)))


class RewardAdapter(Adapter):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def score(self, arguments: dict[str, Any]) -> Any:
        """`Scores`, or an awaitable of them."""
        scores, count = Scores(), len(arguments["completions"])
        offered = arguments | {"log_metric": scores.log_metric, "log_extra": scores.log_extra}
        if held := arguments.get("environments"):
            offered["environments"] = [one.value for one in held]

        def checked(result: Any) -> Scores:
            try:
                given = _listed(result, count)
                scores.faults = {
                    n: one for n, one in enumerate(given) if isinstance(one, HookError)
                }
                scores.values = [
                    None if one is None or n in scores.faults else finite(one)
                    for n, one in enumerate(given)
                ]
            except ValueError as error:
                raise HookError(f"{describe('reward', self._function)} returned {error}") from error
            return scores

        return then(self._function(**taken_by(self._function, offered)), checked)


def taken_by(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """The offered arguments that a function takes. `gold_answer` also matches `Gold Answer`."""
    parameters = inspect.signature(function).parameters
    by_spelling = {column_name(name): value for name, value in offered.items()}
    named = {
        name: offered[name] if name in offered else by_spelling[column_name(name)]
        for name, one in parameters.items()
        if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)
        and column_name(name) in by_spelling
    }
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    return {**offered, **named} if takes_any else named


def _listed(result: Any, count: int) -> list[Any]:
    result = result.tolist() if hasattr(result, "tolist") else result
    if isinstance(result, str | Mapping) or not isinstance(result, Iterable):
        raise ValueError(
            f"{result!r:.80}: it must return a list, with a number for each completion"
        )
    if len(values := list(result)) != count:
        raise ValueError(f"{len(values)} value(s) for {count} completion(s): return one for each")
    return values
