"""Turns, episodes and groups. Training uses their token ids; the text is for people to read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Ids = tuple[int, ...]

UNPARSED = ""  # The action of a turn whose reply the trainer did not read.

FinishReason = Literal["stop", "length"]
EndReason = Literal[
    "terminated",  # The environment ended it, in success or not.
    "truncated",  # The environment's own limit.
    "max_turns",
    "gave_up",  # A baseline agent had no move.
    "context_full",  # A prompt did not fit. This is the only cut from outside the task.
    "env_error",  # An environment, a reward, a tool or a rollout failed.
    "env_timeout",
    "did_not_repeat",  # A branch got a different prompt from its parent's.
]


@dataclass(frozen=True)
class Turn:
    """One prompt and its reply, as text and as the token ids that are trained on.

    A turn is complete in itself, so it may follow any earlier one. `reward` is the sum of the
    named parts in `reward_breakdown`.
    """

    prompt: str
    """The whole prompt, as text."""
    output: str
    """The reply as text, without its stop token."""
    prompt_ids: Ids = ()
    """The token ids that the sampler was given."""
    reply_ids: Ids = ()
    """The token ids that the sampler produced, with the stop token if one was sampled."""
    logprobs: tuple[float, ...] | None = None
    """The sampler's log-probability of each reply token."""
    versions: tuple[int, ...] | None = None
    """The weight version that sampled each reply token."""
    finish_reason: FinishReason | None = None
    """`stop`, or `length` if the reply was cut off."""
    action: str | None = None
    """The action that was read from the reply. It is None for a malformed reply."""
    reward_breakdown: Mapping[str, float] = field(default_factory=dict)
    """The named parts of this turn's reward."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """The environment's `info` from before the action."""
    advantages: tuple[float, ...] | None = None
    """An advantage for each reply token, which replaces the one that the algorithm would give."""
    reference_logprobs: tuple[float, ...] | None = None
    """Log-probabilities that replace those of the KL reference."""
    privileged_ids: Ids = ()
    """The token ids of a second prompt with extra information, for self-distillation."""
    sent_action: str | None = None
    """What the environment's `step` was called with, valid or not."""
    role: str | None = None
    """Who spoke, in a rollout with several roles."""
    rewound_to: int | None = None
    """The checkpoint's step, if the run was restarted from one after this turn was sampled.

    Any `versions` above it name weights that the restart lost, not the new ones with those numbers.
    """
    grammar: str | None = None
    """The grammar that the reply was sampled under, in llguidance's Lark syntax."""
    failure_cause: str | None = None
    """What went wrong in this turn, for `agent-analysis failures`."""

    @property
    def reward(self) -> float:
        """The sum of the turn's named rewards."""
        return math.fsum(self.reward_breakdown.values())

    def staleness(self, version: int) -> int | None:
        """The number of updates from the weights that sampled its oldest token to `version`.

        If a restart lost those weights, the count goes back to the checkpoint and forward again.
        """
        if not self.versions:
            return None
        oldest, fork = min(self.versions), self.rewound_to
        return version - oldest if fork is None else abs(oldest - fork) + version - fork


@dataclass(frozen=True)
class Episode:
    """One rollout of one problem: its turns, how it ended, and its return, which is `score`.

    An episode that was played from a `Branch` has a `parent_id`. Its first `shared_turns` turns
    repeat that parent's, and are trained only as the parent's.
    """

    id: str
    """Its id, which is unique in the run."""
    problem_id: str
    """The id of its problem. Confidence intervals are computed over problems."""
    turns: tuple[Turn, ...]
    """Its turns, in order."""
    end_reason: EndReason
    """How it ended, such as `terminated`, `max_turns` or `env_error`."""
    success: bool | None = None
    """Whether it solved the problem. It is None if the task does not say."""
    error: str | None = None
    """Why the episode failed, if it did."""
    outcome: str | None = None
    """A label from its source, such as why a proposal was rejected."""
    last_info: Mapping[str, Any] = field(default_factory=dict)
    """The environment's `info` from after the last action."""
    reset_seed: int | None = None
    """The seed that the environment's `reset` was called with."""
    reset_options: Mapping[str, Any] | None = None
    """The options that `reset` was called with. With the seed, they start the problem again."""
    role_returns: Mapping[str, float] = field(default_factory=dict)
    """The return of each role, if the roles have rewards of their own."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Numbers by name, each of which is averaged over a step's episodes."""
    unjudged: bool = False
    """Whether success rates leave it out, because the reward that decides success gave None."""
    trimmed: bool = False
    """Whether old turns were dropped from one of its prompts to fit the context."""
    walkover: float = 0.0
    """The reward of a game that ended before the model had a turn."""
    random_seed: int | None = None
    """The seed of its global random generators and of any opponents."""
    opponents: Mapping[str, str] = field(default_factory=dict)
    """The names of its opponents, by their seats."""
    parent_id: str | None = None
    """For a branch, the id of the episode that it forks from."""
    shared_turns: int = 0
    """For a branch, the number of first turns that repeat its parent's."""

    @property
    def score(self) -> float:
        """The return: the sum of the rewards of all its turns."""
        return math.fsum(turn.reward for turn in self.turns) + self.walkover

    @property
    def failed(self) -> bool:
        """Whether it has an `error`. A failed episode is recorded, but not scored or trained on."""
        return self.error is not None

    @property
    def rated(self) -> bool:
        """Whether success rates count it, which they do unless it failed or is unjudged."""
        return not (self.failed or self.unjudged)

    def as_role(self, role: str) -> "Episode":
        """The episode seen by one role: only that role's turns, with that role's return.

        The last turn's reward then has two parts: `own`, and `shared` for the rest of the return.
        """
        *turns, last = (turn for turn in self.turns if turn.role == role)
        shared = self.role_returns[role] - math.fsum(turn.reward for turn in (*turns, last))
        last = replace(last, reward_breakdown={"own": last.reward, "shared": shared})
        repeated = sum(turn.role == role for turn in self.turns[: self.shared_turns])
        return replace(self, turns=(*turns, last), role_returns={}, shared_turns=repeated)


@dataclass(frozen=True)
class Group:
    """Several episodes of one problem, which an advantage compares with each other.

    `id` must be unique in the run, as must the id of each episode. `task` names the task in the
    metrics, and may name a part of it, as in `sokoban/solver`.
    """

    id: str
    task: str
    episodes: tuple[Episode, ...]
    """All its episodes, failed ones included."""
    set_aside: bool = False
    """Whether its source wants it only recorded, and never trained on."""
    followers: tuple["Group", ...] = ()
    """Further groups that this one gave rise to. They enter the same batch."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the log of `mode=collect` records about it."""

    @property
    def completed(self) -> list[Episode]:
        """The episodes that did not fail."""
        return [episode for episode in self.episodes if not episode.failed]

    @property
    def version(self) -> int | None:
        """The weight version that sampled the oldest token in this group."""
        turns = (turn for episode in self.episodes for turn in episode.turns)
        return min((min(turn.versions) for turn in turns if turn.versions), default=None)

    def roots(self) -> dict[str, str]:
        """Maps each episode's id to the id of the root of its tree of branches."""
        parents = {episode.id: episode.parent_id for episode in self.episodes}

        def root(episode: str) -> str:
            while (parent := parents.get(episode)) is not None:
                episode = parent
            return episode

        return {episode: root(episode) for episode in parents}

    def turn_owners(self) -> dict[str, list[str]]:
        """Maps each episode's id to the ids of the episodes that sampled each of its turns.

        That is the episode's own id, except for the turns that a branch shares with its parent.
        """
        episodes = {episode.id: episode for episode in self.episodes}

        def owner(episode: Episode, turn: int) -> str:
            while episode.parent_id is not None and turn < episode.shared_turns:
                if episode.parent_id not in episodes:
                    return episode.parent_id
                episode = episodes[episode.parent_id]
            return episode.id

        return {e.id: [owner(e, turn) for turn in range(len(e.turns))] for e in self.episodes}

    def by_role(self) -> dict[str | None, "Group"]:
        """The completed episodes that are compared with each other, as a group for each role.

        If no episode has per-role returns, none is split, and all are listed under None. If only
        some lack them, as after an early exit, their whole return counts for each role that spoke.
        """
        has_roles = any(episode.role_returns for episode in self.completed)
        episodes: dict[str | None, list[Episode]] = {}
        for episode in map(_with_role_returns, self.completed) if has_roles else self.completed:
            for role in episode.role_returns or [None]:
                seen = episode if role is None else episode.as_role(role)
                episodes.setdefault(role, []).append(seen)
        return {
            role: replace(self, episodes=tuple(its), followers=()) for role, its in episodes.items()
        }


def _with_role_returns(episode: Episode) -> Episode:
    roles = [turn.role for turn in episode.turns if turn.role is not None]
    if episode.role_returns or len(roles) < len(episode.turns):
        return episode
    return replace(episode, role_returns=dict.fromkeys(roles, episode.score))


def pass_rate(episodes: Sequence[Episode]) -> float:
    """The share of the episodes that succeeded, leaving out the failed and the unjudged ones.

    Raises ValueError if that leaves none.
    """
    if not (rated := [episode for episode in episodes if episode.rated]):
        raise ValueError("there is no pass rate, since every episode failed or is unjudged")
    return sum(bool(episode.success) for episode in rated) / len(rated)


def episodes_of(groups: Iterable[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes]


def without_branches(group: Group) -> Group:
    """The group without branches, since only episodes played from the start are a fair sample."""
    return replace(group, episodes=tuple(e for e in group.episodes if e.parent_id is None))


@dataclass(frozen=True)
class Grammar:
    """A grammar with all that another process needs to know which tokens it allows."""

    text: str
    tokenizer: bytes = field(repr=False)  # Its JSON, compressed.
    stop_ids: Ids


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
    # How many leading reply tokens may come from older weights than the learner's.
    stale_tokens: int = 0
    reference_logprobs: tuple[float, ...] | None = None
    # The policy's log-probs of the reply after the privileged prompt.
    privileged_logprobs: tuple[float, ...] = ()
    grammar: Grammar | None = None
    root_id: str | None = None  # For a branch, the episode that its tree began with.

    @property
    def tree(self) -> str:
        """The id of its root episode. Mini-batches and denominators count a whole tree as one."""
        return self.root_id or self.episode_id

    @property
    def key(self) -> tuple[str, int]:
        return self.episode_id, self.turn
