"""Atropos's groups do not say which weights sampled them, so the gateway remembers its replies."""

import time
from dataclasses import dataclass

from agent_trainer.chat.reply import Reply
from agent_trainer.trajectory import FinishReason, Ids

_MAX_REMEMBERED_TOKENS = 2**22
_TOKENS_AN_ENTRY = 32  # The memory overhead of one entry, measured in tokens.


@dataclass(frozen=True)
class Origin:
    versions: tuple[int, ...]
    finish_reason: FinishReason | None
    temperature: float
    logprobs: tuple[float, ...]
    time: float


class Provenance:
    def __init__(self) -> None:
        self._origins: dict[int, Origin] = {}  # Oldest first.
        self._tokens = 0

    def add(self, prompt: Ids, reply: Reply, temperature: float) -> None:
        origin = Origin(
            reply.versions, reply.finish_reason, temperature, reply.logprobs, time.time()
        )
        for logprobs in (reply.logprobs, None):
            self._forget(key := hash((prompt, reply.ids, logprobs or ())))
            self._origins[key] = origin
            self._tokens += len(reply.ids) + _TOKENS_AN_ENTRY
        while self._tokens > _MAX_REMEMBERED_TOKENS:
            self._forget(next(iter(self._origins)))

    def find(self, prompt: Ids, reply: Ids, logprobs: tuple[float, ...] | None) -> Origin | None:
        """Looks up how a reply was sampled. None if it is not remembered.

        Log-probs tell apart several samples of the same reply. Without them, the latest is found.
        """
        return self._origins.get(hash((prompt, reply, logprobs or ())))

    def _forget(self, key: int) -> None:
        if origin := self._origins.pop(key, None):
            self._tokens -= len(origin.versions) + _TOKENS_AN_ENTRY
