"""One call of the model, by any route: what it may ask for, and the replies that it gets."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastapi import Request

from agent_trainer.chat.constraints import Constraint
from agent_trainer.chat.messages import Message
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.template import Chat
from agent_trainer.chat.transcript import Prompt
from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.rollout.model_policy import ModelPolicy, Sampling

Growing = AsyncGenerator[list[Reply], None]  # The replies, each time that they have grown.

_MAX_CHARACTERS_A_TOKEN = 64  # On average. Longer text is refused without being encoded.
_LIKELY_CHARACTERS_A_TOKEN = 8  # Longer text is first counted in parts.


class ContextOverflow(Refusal):
    def __init__(self, tokens: int, most: int) -> None:
        reason = f"the prompt has {tokens} tokens or more, and the maximum context length is {most}"
        fix = "shorten it, or raise rollout.max_context_tokens"
        super().__init__(400, f"{reason}: {fix}", "context_length_exceeded")
        self.tokens = tokens


@dataclass(frozen=True)
class Answer:
    """What every protocol makes its response from. Sampling starts when `growing` is read."""

    prompt: str
    prompt_tokens: int
    extras: dict[str, Any]  # Non-standard fields to add to the response.
    growing: Growing


class Call(ABC):
    """One request for replies. The subclass decides where the replies are recorded.

    `OutsideCall` serves other processes, and `_EndpointCall` serves `Policy.serve`.
    """

    def __init__(self, chat: Chat, policy: ModelPolicy, limits: EpisodeConfig) -> None:
        self.chat, self.policy, self.limits = chat, policy, limits

    def answer(
        self,
        options: Options,
        make_prompt: Callable[[], Prompt],
        streamed: bool,
        constraint: Constraint | None = None,
    ) -> Answer:
        try:
            prompt = make_prompt()
            sampling = self.sampling(options, prompt)
        except ContextOverflow as overflow:
            return self._overflowed(overflow, options.n)
        if constraint:
            sampling = replace(sampling, grammar=constraint.grammar(self.chat, prompt.piece.text))
        extras = {"overridden": sampling.overridden} if sampling.overridden else {}
        growing = self.replies(prompt, sampling, streamed)
        return Answer(prompt.piece.text, len(prompt.piece.ids), extras, growing)

    def chat_prompt(self, messages: Sequence[Message], tools: list[Any]) -> Prompt:
        self.check_text(" ".join([*(text for _, text in messages), *map(str, tools)]))
        return self.policy.transcript.chat_prompt(messages, tools)

    def plain_prompt(self, given: str | list[int]) -> Prompt:
        if not given:
            raise Refusal(400, "the prompt is empty: send text or token ids")
        if not isinstance(given, str):
            return self._prompt_of_ids(given)
        self.check_text(given)
        return self.policy.transcript.text_prompt(given)

    def sampling(self, options: Options, prompt: Prompt) -> Sampling:
        if not prompt.piece.ids:
            raise Refusal(400, "the prompt has no tokens: send more text")
        self.check_tokens(len(prompt.piece.ids))
        sampling = self._settle(options)
        room = self.limits.max_context_tokens - len(prompt.piece.ids)
        return replace(sampling, max_tokens=min(sampling.max_tokens, room))

    def check_text(self, text: str) -> None:
        """Refuses text that is far too long, at no more cost than encoding a prompt that fits."""
        most = self.limits.max_context_tokens
        self.check_tokens(len(text) // _MAX_CHARACTERS_A_TOKEN)
        if len(text) <= _LIKELY_CHARACTERS_A_TOKEN * most:
            return
        # Sampled replies and the template shift the count a little, so allow twice the limit.
        if (count := self.chat.count_up_to(text, 2 * most)) > 2 * most:
            raise ContextOverflow(count, most)

    def check_tokens(self, count: int) -> None:
        if count >= (most := self.limits.max_context_tokens):
            raise ContextOverflow(count, most)

    @abstractmethod
    def replies(self, prompt: Prompt, sampling: Sampling, streamed: bool = False) -> Growing: ...

    @abstractmethod
    def _settle(self, options: Options) -> Sampling:
        """Fits the options to the run's limits. Refuses a call past the limit on turns."""

    @abstractmethod
    def _overflowed(self, overflow: ContextOverflow, count: int) -> Answer:
        """Handles a prompt that is too long: returns an answer that says so, or raises."""

    @abstractmethod
    def _prompt_of_ids(self, ids: list[int]) -> Prompt: ...


def call_of(request: Request) -> Call:
    """The `Call` for a request, which the server that received it makes from the API key."""
    return request.app.state.call_of(request)
