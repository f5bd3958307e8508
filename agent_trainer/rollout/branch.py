"""Branches: repeating an episode up to one of its turns, and sampling anew from there."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from agent_trainer.hosting.random_state import of_this_episode
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Episode, Turn
from agent_trainer.user_code.faults import HookError

_SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class Branch:
    """A point in a finished episode, from which `Task.play` samples new continuations.

        [first] = await task.play(problem, {"a": 1})
        others = await task.play(problem, {"b": 2, "c": 3}, branch=Branch(first, turn=4))

    Each new episode starts the problem again and repeats the recorded replies, which brings the
    environment or the rollout back to where it was. Nothing is sampled for that. If a prompt
    differs from the record on the way, the episode fails with the `end_reason` `did_not_repeat`.
    """

    episode: Episode
    turn: int
    """The first turn that is sampled anew, counted from 0."""
    replies: Mapping[int, str] = field(default_factory=dict)
    """Texts that replace the replies of earlier turns. No later prompt is then checked."""
    start: str = ""
    """The text that the first sampled reply must begin with. That reply has no log-probs."""
    fresh_luck: bool = False
    """Whether the task's random draws from that turn on are new, and not the parent's again.

    An episode that was played with this cannot be repeated past that turn.
    """

    def __post_init__(self) -> None:
        if not 0 <= self.turn <= len(self.episode.turns):
            count = len(self.episode.turns)
            raise ValueError(f"a branch's turn must be from 0 to {count}, not {self.turn}")
        if any(not 0 <= turn < self.turn for turn in self.replies):
            raise ValueError(f"a branch at turn {self.turn} can replace only earlier replies")

    @property
    def shared_turns(self) -> int:
        """The number of turns that are repeated before anything changes."""
        return min(self.replies, default=self.turn)


class Past:
    """Leads a policy through a branch's recorded turns, and checks that the prompts repeat."""

    def __init__(self, branch: Branch, seed: int) -> None:
        self._branch, self._seed, self._asked = branch, derive_seed(seed, "luck"), 0
        self._difference: str | None = None

    def take(self, prompt: str, newest: str) -> Turn | None:
        """Checks the next prompt, and returns the turn to repeat, or None if it is to be sampled.

        `newest` is the part of the prompt after its last reply.
        """
        branch, index = self._branch, self._asked
        self._asked += 1
        if index < self._checked_turns:
            self._compare(index, prompt, newest)
        if self._difference:
            raise HookError(self._difference)
        if self.new_luck is not None and (generators := of_this_episode.get()):
            generators.reseed(self.new_luck)
        if index >= branch.turn:
            return None
        turn = branch.episode.turns[index]
        if index in branch.replies:
            return Turn(prompt, branch.replies[index], finish_reason="stop")
        return turn if index < branch.shared_turns else replace(turn, logprobs=None, versions=None)

    @property
    def start(self) -> str:
        """What the reply to the prompt that was just taken must begin with."""
        return self._branch.start if self._has_just_branched else ""

    @property
    def new_luck(self) -> int | None:
        """A seed for the task's draws, if they begin anew with the prompt that was just taken."""
        return self._seed if self._branch.fresh_luck and self._has_just_branched else None

    def divergence(self, has_failed: bool) -> str | None:
        """Says how the finished episode differed from the recorded one, or None if it did not."""
        sign = self._difference
        if not (sign or has_failed) and self._asked < self._checked_turns:
            sign = f"it ended after {self._asked} call(s) of policy.chat"
        return sign and (
            f"episode {self._branch.episode.id} does not repeat: {sign}. The same seed and "
            "replies must give the same observations, and a rollout must ask for one reply at a "
            "time. Make the task draw only from its seed, and undo any change to its code or data"
        )

    @property
    def _has_just_branched(self) -> bool:
        return self._asked == self._branch.turn + 1

    @property
    def _checked_turns(self) -> int:
        return min(self._branch.shared_turns + 1, len(self._branch.episode.turns))

    def _compare(self, index: int, prompt: str, newest: str) -> None:
        recorded = self._branch.episode.turns[index]
        then, now = recorded.prompt, prompt
        if not recorded.prompt_ids:  # Replies that are encoded again may end in other markers.
            then, now = then[max(0, len(then) - len(newest)) :], newest
        if then != now:
            then, now = _last_difference(recorded.prompt, prompt)
            self._difference = f"the prompt of turn {index} had {then!r}, and now {now!r}"


def _last_difference(one: str, other: str) -> list[str]:
    """The part of each text that ends at the last character in which the two differ."""
    pairs = itertools.zip_longest(reversed(one), reversed(other))
    equal = next(count for count, (ours, theirs) in enumerate(pairs) if ours != theirs)
    return [text[: len(text) - equal][-_SHOWN_CHARACTERS:] for text in (one, other)]
