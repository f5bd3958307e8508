"""What one step consists of. Every trainer gets the same tokens."""

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

Ids = tuple[int, ...]

LEARNING_RATE = 1e-12  # The optimizer does all its work, and the untimed step changes no reply.
_TOKENS = range(100, 1000)  # Ordinary tokens in any vocabulary.


class Exchange(NamedTuple):
    prompt: Ids
    reply: Ids

    def starts(self, prompt: Ids) -> bool:
        """Whether a later prompt goes on from this turn."""
        return prompt[: len(self.prompt) + len(self.reply)] == self.prompt + self.reply


Played = list[list[Exchange]]  # By episode, then by turn.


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
    temperature: float = 1.0
    is_agent: bool = False  # It plays Sokoban: `turns` is then a limit, and no length is forced.

    @classmethod
    def of_agent(cls, model: str) -> "Workload":
        return cls(model, group_size=8, turns=6, temperature=0.7, is_agent=True)

    @property
    def episodes(self) -> range:
        return range(self.groups * self.group_size)

    @property
    def warm_up(self) -> "Workload":
        """An untimed step before, which pages the weights in and creates the optimizer's state."""
        sizes = {"turns": 1, "system_tokens": 4, "observation_tokens": 4, "reply_tokens": 4}
        return replace(self, is_agent=False, **sizes)  # type: ignore[arg-type]

    def observation(self, episode: int, turn: int) -> Ids:
        name = f"{episode}, {turn}" if turn else f"group {episode // self.group_size}"
        return _tokens(name, self.observation_tokens)

    def first_in_prompt(self, turn: int) -> int:
        return 0 if self.history_turns is None else max(0, turn - self.history_turns)

    def prompt(self, episode: int, replies: list[Ids]) -> Ids:
        """For the turn after `replies`."""
        turn = len(replies)
        shown = range(self.first_in_prompt(turn), turn)
        past = (self.observation(episode, t) + replies[t] for t in shown)
        return sum(past, _tokens("system", self.system_tokens)) + self.observation(episode, turn)

    def reward(self, episode: int) -> float:
        """Such that no advantage is zero."""
        return float(episode % self.group_size == 0)


def _tokens(name: str, count: int) -> Ids:
    return tuple(random.Random(name).choices(_TOKENS, k=count))
