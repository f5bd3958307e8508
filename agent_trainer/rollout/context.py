"""The one place where prompts are built, for training, evaluation and the warm start."""

from agent_trainer.rollout.chat import Chat, Piece
from agent_trainer.sampler.interface import Message
from agent_trainer.schema import EpisodeConfig


class ContextFullError(Exception):
    """The system prompt, one observation and the room for a reply do not fit together."""


class History:
    """One episode's turns. A prompt holds its last `history_turns` turns, or as many as fit."""

    def __init__(self, system_prompt: str, config: EpisodeConfig) -> None:
        self._system_prompt, self._config = system_prompt, config
        self._observations: list[str] = []
        self._replies: list[Piece] = []

    def observe(self, observation: str) -> range:
        """The turns that the next prompt may start at, the best first."""
        self._observations.append(observation)
        turn, window = len(self._replies), self._config.history_turns
        return range(0 if window is None else max(0, turn - window), turn + 1)

    def add_reply(self, reply: Piece) -> None:
        self._replies.append(reply)

    def messages(self, first: int) -> list[Message]:
        """For a model whose template and tokenizer are behind an API."""
        messages = [Message("system", self._system_prompt)]
        for observation, reply in zip(
            self._observations[first:], self._replies[first:], strict=False
        ):
            messages += [Message("user", observation), Message("assistant", reply.text)]
        return [*messages, Message("user", self._observations[-1])]


class Context(History):
    """Prompts as tokens."""

    def __init__(self, chat: Chat, system_prompt: str, config: EpisodeConfig) -> None:
        super().__init__(system_prompt, config)
        self._chat = chat
        self._links: list[Piece] = []  # A reply, and what leads from it to the next reply.

    def keep(self, reply: Piece, text: str, remembered: str) -> None:
        """The reply's own ids stay, unless the environment has its text remembered otherwise."""
        self.add_reply(reply if remembered == text else self._chat.written_reply(remembered))

    def prompt(self, observation: str) -> Piece:
        starts, config = self.observe(observation), self._config
        if self._replies:
            self._links.append(
                self._replies[-1] + self._chat.bridge(self._replies[-1], observation)
            )
        room = config.max_context_tokens - config.max_reply_tokens
        history = sum(len(link.ids) for link in self._links[starts[0] :])
        for first in starts:
            opening = self._chat.opening(self._system_prompt, self._observations[first])
            if len(opening.ids) + history <= room:
                return sum(self._links[first:], opening)
            history -= len(self._links[first].ids) if first < starts[-1] else 0
        raise ContextFullError(
            f"the system prompt and the observation take {len(opening.ids)} tokens and the reply "
            f"{config.max_reply_tokens}: raise rollout.max_context_tokens "
            f"from {config.max_context_tokens}"
        )
