"""The record of what happened. Tokens are the truth; the text is for people to read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Ids = tuple[int, ...]

UNPARSED = ""  # The action of a turn whose reply only an outside agent has read.

FinishReason = Literal["stop", "length"]
EndReason = Literal[
    "terminated",  # The environment ended it, in success or not.
    "truncated",  # The environment's own limit.
    "max_turns",
    "gave_up",  # A baseline agent had no move.
    "context_full",  # An observation did not fit. The only cut from outside the task.
    "env_error",
    "env_timeout",
]


@dataclass(frozen=True)
class Turn:
    """One prompt and its reply. A turn is complete in itself, so it may follow any earlier one."""

    prompt: str
    output: str
    prompt_ids: Ids = ()
    reply_ids: Ids = ()  # With the stop token, if one was sampled.
    logprobs: tuple[float, ...] | None = None
    versions: tuple[int, ...] | None = None  # The weight version behind each reply token.
    finish_reason: FinishReason | None = None
    action: str | None = None  # None for a malformed reply.
    reward_breakdown: Mapping[str, float] = field(default_factory=dict)
    info: Mapping[str, Any] = field(default_factory=dict)  # From before the action.
    advantages: tuple[float, ...] | None = None  # For each reply token, in place of the algo's.
    reference_logprobs: tuple[float, ...] | None = None  # In place of the KL reference's.
    privileged_ids: Ids = ()  # A prompt that knows more, for self-distillation.

    @property
    def reward(self) -> float:
        return math.fsum(self.reward_breakdown.values())


@dataclass(frozen=True)
class Episode:
    id: str
    problem_id: str
    turns: tuple[Turn, ...]
    end_reason: EndReason
    success: bool | None = None  # None when the environment does not say.
    error: str | None = None
    outcome: str | None = None  # What its source made of it, such as why a proposal was rejected.
    last_info: Mapping[str, Any] = field(default_factory=dict)  # From after the last action.

    @property
    def score(self) -> float:
        return math.fsum(turn.reward for turn in self.turns)

    @property
    def failed(self) -> bool:
        """A failed episode is recorded and counted, but neither scored nor trained on."""
        return self.error is not None


@dataclass(frozen=True)
class Group:
    """Several episodes of one problem."""

    id: str
    task: str
    episodes: tuple[Episode, ...]
    set_aside: bool = False  # By its source: it is recorded, and never trained on.
    followers: tuple["Group", ...] = ()  # Those that it gave rise to. They enter the same batch.
    notes: Mapping[str, Any] = field(default_factory=dict)  # For the log of a collection.

    @property
    def completed(self) -> list[Episode]:
        return [episode for episode in self.episodes if not episode.failed]

    @property
    def version(self) -> int | None:
        """Of its oldest token."""
        turns = (turn for episode in self.episodes for turn in episode.turns)
        return min((min(turn.versions) for turn in turns if turn.versions), default=None)


def pass_rate(attempts: Sequence[Episode]) -> float:
    return sum(bool(attempt.success) for attempt in attempts) / len(attempts)


def episodes_of(groups: Iterable[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes]


@dataclass(frozen=True)
class Sample:
    """A turn as the learner takes it. The tuples have one entry for each reply token."""

    episode_id: str
    turn: int
    prompt_ids: Ids
    reply_ids: Ids
    sampler_logprobs: tuple[float, ...] | None = None
    advantages: tuple[float, ...] = ()
    value_targets: tuple[float, ...] = ()
    stale_tokens: int = 0  # The reply's first so many may be from older weights than the learner's.
    reference_logprobs: tuple[float, ...] | None = None
    teacher_logprobs: tuple[float, ...] = ()  # After the privileged prompt.

    @property
    def teaches(self) -> bool:
        return any(self.advantages) or bool(self.teacher_logprobs)

    @property
    def key(self) -> tuple[str, int]:
        return self.episode_id, self.turn
