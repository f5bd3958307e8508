"""One call of the model, by any route: whose it is, what it may ask for, and where it is noted."""

from collections.abc import AsyncIterator
from contextlib import aclosing, nullcontext
from dataclasses import dataclass

from fastapi import Request

from agent_trainer.chat.renderer import Piece
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.transcript import Prompt
from agent_trainer.gateway.generation import Generator
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.gateway.state import Gateway
from agent_trainer.gateway.swarm.episodes import KEY_PREFIX, OpenEpisode
from agent_trainer.rollout.model_policy import ModelPolicy, Sampling

_MAX_CHARACTERS_A_TOKEN = 64  # On average. Longer text is refused without being encoded.
_LIKELY_CHARACTERS_A_TOKEN = 8  # Longer text is first counted in parts.


class ContextOverflow(Refusal):
    def __init__(self, tokens: int, most: int) -> None:
        reason = f"the prompt has {tokens} tokens or more, and the maximum context length is {most}"
        fix = "shorten it, or raise rollout.max_context_tokens"
        super().__init__(400, f"{reason}: {fix}", "context_length_exceeded")
        self.tokens = tokens


@dataclass(frozen=True)
class Call:
    gateway: Gateway
    generator: Generator
    episode: OpenEpisode | None
    policy: ModelPolicy

    @classmethod
    def of(cls, request: Request) -> "Call":
        gateway: Gateway = request.app.state.gateway
        generator, episode = gateway.ready(), gateway.swarm.by_key.get(request.state.key)
        if episode is None and request.state.key.startswith(KEY_PREFIX):
            raise Refusal(
                401,
                "this key's episode has ended, was idle, or met a restart: claim another",
                "invalid_api_key",
            )
        policy = episode.policy if episode else generator.policy(gateway.limits(None))
        return cls(gateway, generator, episode, policy)

    def check_text(self, text: str) -> None:
        """Refuses what is far too long, for no more than it costs to encode a prompt that fits."""
        most = self.gateway.limits(self.episode).max_context_tokens
        self.check_tokens(len(text) // _MAX_CHARACTERS_A_TOKEN)
        if len(text) <= _LIKELY_CHARACTERS_A_TOKEN * most:
            return
        # Sampled replies and the template change the count a little, so only twice is sure.
        if (count := self.generator.chat.count_up_to(text, 2 * most)) > 2 * most:
            raise ContextOverflow(count, most)

    def plain_prompt(self, given: str | list[int]) -> Prompt:
        if not given:
            raise Refusal(400, "the prompt is empty: send text or token ids")
        if isinstance(given, str):
            self.check_text(given)
            return self.policy.transcript.text_prompt(given)
        self.check_tokens(len(ids := tuple(given)))
        self.generator.check(ids, "the prompt")
        return Prompt(Piece(self.generator.chat.decode(ids), ids))

    def sampling(self, options: Options, prompt: Prompt) -> Sampling:
        if not prompt.piece.ids:
            raise Refusal(400, "the prompt has no tokens: send more text")
        self.check_tokens(len(prompt.piece.ids))
        most = self.gateway.limits(episode := self.episode).max_turns
        if episode and len(self.policy.turns) + episode.replies_in_progress + options.n > most:
            raise Refusal(
                400, f"an episode may have {most} replies: end it, or raise rollout.max_turns"
            )
        return self.gateway.sampling(options, episode, len(prompt.piece.ids))

    async def replies(
        self, prompt: Prompt, sampling: Sampling, streamed: bool = False
    ) -> AsyncIterator[list[Reply]]:
        episode = self.episode
        growing = self.generator.replies(self.policy, prompt, sampling, streamed)
        with episode.calling(sampling.n) if episode else nullcontext():
            async with aclosing(growing):
                async for replies in growing:
                    ended = all(reply.finish_reason for reply in replies)
                    for reply in replies if ended and not episode and self.gateway.queues else ():
                        self.gateway.provenance.add(prompt.piece.ids, reply, sampling.temperature)
                    yield replies

    def check_tokens(self, count: int) -> None:
        if count >= (most := self.gateway.limits(self.episode).max_context_tokens):
            raise ContextOverflow(count, most)
