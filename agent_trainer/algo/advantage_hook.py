"""What an advantage function is, and how its result becomes a number for each reply token."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from agent_trainer.algo.estimators import Floats
from agent_trainer.config.schema import AlgoConfig
from agent_trainer.errors import UserError
from agent_trainer.trajectory import Group
from agent_trainer.user_code.faults import describe, finite, stopping_on_fault

PerToken = list[list[list[Floats]]]  # By group, episode and turn.


class Advantage(Protocol):
    """A function that says how much better than expected each episode of a group was.

        def above_median(group):
            scores = [episode.score for episode in group.episodes]
            return [score - statistics.median(scores) for score in scores]

    It returns an entry for each episode: a number, or a list with an entry for each turn. A
    turn's entry is again a number, or a list with one for each of its `reply_ids`. The group holds
    no failed episodes. Where roles have their own rewards, each role comes as a group of its own.
    """

    def __call__(self, group: Any, /) -> Any:
        """Returns the advantages, or an awaitable of them."""


@dataclass(frozen=True)
class AdvantageBatch:
    """All the groups of a step, for a function that is marked `@advantage(batch=True)`.

    `values` and `logprobs` give `result[group][episode][turn]`, an array with a value for each
    reply token.
    """

    groups: list[Group]
    """The groups that the filter kept, without their failed episodes."""
    settings: AlgoConfig
    """The `algo` section of the config."""
    _values: Callable[[], Awaitable[PerToken]]
    _logprobs: Callable[[str], Awaitable[PerToken]]
    _logged: dict[str, float]

    def log_metric(self, name: str, value: float) -> None:
        """Sets this step's metric `advantage/<name>`."""
        self._logged[f"advantage/{name}"] = finite(value)

    async def values(self) -> PerToken:
        """The critic's value of the state before each token. It needs `algo=ppo`."""
        if self.settings.critic is None:
            raise LookupError("values() needs a critic: add algo=ppo")
        return await self._values()

    async def logprobs(self, model: str = "policy") -> PerToken:
        """Each token's log-probability at `rollout.temperature`.

        `model` is `policy`, `reference` for the model that RL started from, or the hub name or
        folder of a frozen model that has the policy's tokenizer.
        """
        return await self._logprobs(str(model))


def advantage(*, batch: bool) -> Callable[[Advantage], Advantage]:
    """A decorator for an `Advantage` that takes a whole `AdvantageBatch`, and not one group.

        @agent_trainer.advantage(batch=True)
        def above_batch_mean(batch):
            mean = statistics.fmean(e.score for group in batch.groups for e in group.episodes)
            return [[e.score - mean for e in group.episodes] for group in batch.groups]

    The function returns a list with the advantages of each group, and may be async.
    """

    def declare(function: Advantage) -> Advantage:
        @functools.wraps(function)
        def declared(*args: Any, **keywords: Any) -> Any:
            return function(*args, **keywords)

        vars(declared)["takes_batch"] = batch
        return declared

    return declare


async def checked_advantages(function: Advantage, batch: AdvantageBatch) -> PerToken:
    """Calls an advantage function. An error stops the run, with a message that names it."""
    if _takes_batch(function):
        results = await _call(function, batch)
    else:
        results = [await _call(function, group) for group in batch.groups]
    try:
        return [
            _of_group(result, group) for result, group in _paired(results, batch.groups, "group")
        ]
    except ValueError as error:
        raise UserError(f"{describe('advantage', function)} returned {error}") from error


def _takes_batch(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "takes_batch", False) is True


async def _call(function: Advantage, argument: Any) -> Any:
    with stopping_on_fault("advantage", function):
        result = function(argument)
        result = await result if inspect.isawaitable(result) else result
        return list(result) if inspect.isgenerator(result) else result


def _of_group(result: Any, group: Group) -> list[list[Floats]]:
    return [
        [
            _of_turn(value, len(turn.reply_ids))
            for value, turn in _paired(_repeated(entry, len(episode.turns)), episode.turns, "turn")
        ]
        for entry, episode in _paired(result, group.episodes, "episode")
    ]


def _of_turn(entry: Any, tokens: int) -> Floats:
    if not _is_list(entry):
        return np.full(tokens, finite(entry))
    return np.array([finite(value) for value, _ in _paired(entry, range(tokens), "token")])


def _repeated(entry: Any, count: int) -> Any:
    return entry if _is_list(entry) else [entry] * count


def _is_list(entry: Any) -> bool:
    is_scalar = getattr(entry, "shape", None) == () or isinstance(entry, str | Mapping)
    return isinstance(entry, Iterable) and not is_scalar


def _paired(entries: Any, things: Sequence[Any], kind: str) -> Iterable[tuple[Any, Any]]:
    if not _is_list(entries):
        raise ValueError(f"{entries!r:.80}: it must return a list, with an entry for each {kind}")
    if len(entries := list(entries)) != len(things):
        raise ValueError(f"{len(entries)} value(s) for {len(things)} {kind}(s): give one for each")
    return zip(entries, things, strict=True)
