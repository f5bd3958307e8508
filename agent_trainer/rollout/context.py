"""The one place where prompts are built, for training, evaluation and the warm start."""

from agent_trainer.rollout.chat import Chat, Piece
from agent_trainer.schema import EpisodeConfig


class ContextFullError(Exception):
    """The system prompt, one observation and the room for a reply do not fit together."""


class Context:
    """One episode's history. A prompt holds its last `history_turns` turns, or as many as fit."""

    def __init__(self, chat: Chat, system_prompt: str, config: EpisodeConfig) -> None:
        self._chat, self._system_prompt, self._config = chat, system_prompt, config
        self._observations: list[str] = []
        self._replies: list[Piece] = []
        self._links: list[Piece] = []  # A reply, and what leads from it to the next reply.

    def prompt(self, observation: str) -> Piece:
        self._observations.append(observation)
        if self._replies:
            self._links.append(
                self._replies[-1] + self._chat.bridge(self._replies[-1], observation)
            )
        config, turn = self._config, len(self._links)
        room = config.max_context_tokens - config.max_reply_tokens
        oldest = 0 if config.history_turns is None else max(0, turn - config.history_turns)
        history = sum(len(link.ids) for link in self._links[oldest:])
        for first in range(oldest, turn + 1):
            opening = self._chat.opening(self._system_prompt, self._observations[first])
            if len(opening.ids) + history <= room:
                return sum(self._links[first:], opening)
            history -= len(self._links[first].ids) if first < turn else 0
        raise ContextFullError(
            f"the system prompt and the observation take {len(opening.ids)} tokens and the reply "
            f"{config.max_reply_tokens}: raise rollout.max_context_tokens "
            f"from {config.max_context_tokens}"
        )

    def add_reply(self, reply: Piece) -> None:
        self._replies.append(reply)
