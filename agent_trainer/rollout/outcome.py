"""What a rollout returns, and the episode that it makes of the policy's turns."""

import math
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from agent_trainer.plain import plain
from agent_trainer.rollout.policy import Policy
from agent_trainer.trajectory import EndReason, Episode, Turn
from agent_trainer.user_code.faults import finite, truth


@dataclass(frozen=True)
class Outcome:
    """How an episode went. A rollout returns one when a single number is not enough.

        return Outcome(reward={"correct": 1.0, "length": -0.2}, success=True)

    The episode's return is the sum of `reward`, `turn_rewards` and `role_rewards`.
    """

    reward: float | Mapping[str, float] | None = None
    """The reward at the end: a number, or named parts that each get a metric."""
    success: bool | None = None
    """Whether the problem was solved. If None, `env.success_at` decides."""
    turn_rewards: Sequence[float] = ()
    """A reward for each reply, in the order in which the replies came."""
    role_rewards: Mapping[str, float] = field(default_factory=dict)
    """A reward for each role named in `policy.chat`. Each role is then compared only with itself.

    A role's return is its reward here, plus those of its own turns, plus the shared `reward`.
    """
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Numbers to average over each step, as `train/logged/<name>`."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """Notes for the `info` of the last turn in the trajectory file."""


class Rollout(Protocol):
    """An async function that plays one episode of one problem, and says how it went.

        async def play(problem, policy):
            reply = await policy.chat([{"role": "user", "content": problem["question"]}])
            return float(problem["answer"] in reply["content"])

    `problem` is a copy of the dataset's row. Every reply of the `Policy` is trained on. It returns
    a reward, an `Outcome`, or None to leave the score to the task's reward functions.
    """

    def __call__(self, problem: Any, policy: Policy, /) -> Awaitable[float | Outcome | None]:
        """Plays the episode."""


@dataclass(frozen=True)
class Ending(Outcome):
    """The outcome of a built-in rollout, which knows more about how its episode ended."""

    reason: EndReason = "terminated"
    error: str | None = None
    problem_id: str | None = None  # If the environment names the problem itself.
    last_info: Mapping[str, Any] = field(default_factory=dict)
    counts: Mapping[str, float] = field(default_factory=dict)  # Metrics under their own names.
    trimmed: bool = False


def concluded(episode: Episode, outcome: Outcome) -> Episode:
    """The episode with the outcome's rewards on its turns. Raises ValueError if they do not fit."""
    turns, named = list(episode.turns), _named(outcome.reward)
    success = None if outcome.success is None else truth(outcome.success, "success")
    if len(outcome.turn_rewards) not in (0, len(turns)):
        raise ValueError(f"{len(outcome.turn_rewards)} turn reward(s) for {len(turns)} turn(s)")
    for index, reward in enumerate(outcome.turn_rewards):
        turns[index] = paid(turns[index], {"turn": finite(reward)})
    by_role = _named(outcome.role_rewards)
    returns = _pay_roles(turns, by_role, math.fsum(named.values())) if by_role else {}
    if turns and (named or outcome.info):
        turns[-1] = replace(paid(turns[-1], named), info={**turns[-1].info, **plain(outcome.info)})
    if not isinstance(outcome, Ending):  # A silent role is not paid, except as a seat in a game.
        by_role = {role: by_role[role] for role in returns}
    metrics = {f"reward/{name}": value for name, value in (named | by_role).items()}
    metrics |= {f"logged/{name}": value for name, value in _named(outcome.metrics).items()}
    episode = replace(episode, turns=tuple(turns), success=success, role_returns=returns)
    if not isinstance(outcome, Ending):
        return replace(episode, metrics=metrics)
    return replace(
        episode,
        problem_id=outcome.problem_id or episode.problem_id,
        end_reason=outcome.reason,
        error=outcome.error,
        last_info=outcome.last_info,
        trimmed=outcome.trimmed,
        walkover=0.0 if turns else math.fsum(by_role.values()),
        metrics=metrics | dict(outcome.counts),
    )


def paid(turn: Turn, rewards: Mapping[str, float]) -> Turn:
    """The turn with these rewards added to those that it has."""
    sums = {name: turn.reward_breakdown.get(name, 0.0) + value for name, value in rewards.items()}
    return replace(turn, reward_breakdown={**turn.reward_breakdown, **sums})


def _named(reward: Any) -> dict[str, float]:
    if not isinstance(reward, Mapping):
        return {} if reward is None else {"rollout": finite(reward)}
    return {str(name): finite(value) for name, value in reward.items()}


def _pay_roles(turns: list[Turn], rewards: dict[str, float], shared: float) -> dict[str, float]:
    """Pays each role on its last turn, and gives the returns of the roles that spoke."""
    last = {turn.role: index for index, turn in enumerate(turns)}
    if unpaid := [role for role in last if role not in rewards]:
        raise ValueError(f"role_rewards with none for role={unpaid[0]!r}, which made a reply")
    returns = {}
    for role in (role for role in rewards if role in last):
        turns[last[role]] = paid(turns[last[role]], {role: rewards[role]})
        returns[role] = shared + math.fsum(turn.reward for turn in turns if turn.role == role)
    return returns
