"""The tokens of one step. Every trainer gets the same ones."""

import random
from dataclasses import dataclass, replace

Ids = tuple[int, ...]
Replies = list[list[Ids]]  # By episode, then by turn.

LEARNING_RATE = 1e-6
_TOKENS = range(100, 1000)  # Ordinary tokens in any vocabulary.


@dataclass(frozen=True)
class Workload:
    """The defaults are the reference step. A group's episodes share their first observation."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    groups: int = 2
    group_size: int = 4
    turns: int = 4
    system_tokens: int = 600
    observation_tokens: int = 35
    reply_tokens: int = 48
    history_turns: int | None = None

    @property
    def episodes(self) -> range:
        return range(self.groups * self.group_size)

    @property
    def warm_up(self) -> "Workload":
        """An untimed step before, which pages the weights in and creates the optimizer's state."""
        return replace(self, turns=1, system_tokens=4, observation_tokens=4, reply_tokens=4)

    def observation(self, episode: int, turn: int) -> Ids:
        name = f"{episode}, {turn}" if turn else f"group {episode // self.group_size}"
        return _tokens(name, self.observation_tokens)

    def prompt(self, episode: int, replies: list[Ids]) -> Ids:
        """For the turn after `replies`."""
        turn = len(replies)
        first = 0 if self.history_turns is None else max(0, turn - self.history_turns)
        past = (self.observation(episode, t) + replies[t] for t in range(first, turn))
        return sum(past, _tokens("system", self.system_tokens)) + self.observation(episode, turn)

    def reward(self, episode: int) -> float:
        """Such that no advantage is zero."""
        return float(episode % self.group_size == 0)


def _tokens(name: str, count: int) -> Ids:
    return tuple(random.Random(name).choices(_TOKENS, k=count))
