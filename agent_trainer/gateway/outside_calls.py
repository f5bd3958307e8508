"""A call from another process. With a swarm episode's key, it becomes a turn of that episode."""

from collections.abc import Callable
from contextlib import aclosing, nullcontext

from fastapi import Request

from agent_trainer.chat.constraints import Constraint
from agent_trainer.chat.renderer import Piece
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.transcript import Prompt
from agent_trainer.gateway.calls import Answer, Call, ContextOverflow, Growing
from agent_trainer.gateway.options import Options
from agent_trainer.gateway.refusal import Refusal
from agent_trainer.gateway.state import Gateway
from agent_trainer.gateway.swarm.episodes import KEY_PREFIX, OpenEpisode
from agent_trainer.rollout.model_policy import Sampling

OVERFLOW = "Exceeded max model context length. token_overflow"  # AgentJet's clients look for this.


class OutsideCall(Call):
    def __init__(self, request: Request) -> None:
        self._gateway: Gateway = request.app.state.gateway
        self._generator = self._gateway.ready()
        self._episode = episode = self._gateway.swarm.by_key.get(request.state.key)
        if episode is None and request.state.key.startswith(KEY_PREFIX):
            raise Refusal(
                401,
                "this key's episode has ended or timed out, or the trainer has restarted: "
                "claim another episode",
                "invalid_api_key",
            )
        limits = self._gateway.limits(episode)
        policy = episode.policy if episode else self._generator.policy(limits)
        super().__init__(self._generator.chat, policy, limits)

    def answer(
        self,
        options: Options,
        make_prompt: Callable[[], Prompt],
        streamed: bool,
        constraint: Constraint | None = None,
    ) -> Answer:
        if constraint and self._gateway.queues and not self._episode:
            raise Refusal(
                400,
                "an Atropos group cannot say that a grammar constrained its replies, so they could "
                "not be trained on: leave out response_format and a forced tool_choice",
            )
        return super().answer(options, make_prompt, streamed, constraint)

    async def replies(self, prompt: Prompt, sampling: Sampling, streamed: bool = False) -> Growing:
        episode, gateway = self._episode, self._gateway
        growing = self._generator.replies(self.policy, prompt, sampling, streamed)
        with episode.calling(sampling.n) if episode else nullcontext():
            async with aclosing(growing):
                async for replies in growing:
                    ended = all(reply.finish_reason for reply in replies)
                    for reply in replies if ended and not episode and gateway.queues else ():
                        gateway.provenance.add(prompt.piece.ids, reply, sampling.temperature)
                    yield replies

    def _settle(self, options: Options) -> Sampling:
        most, episode = self.limits.max_turns, self._episode
        if episode and len(self.policy.turns) + episode.replies_in_progress + options.n > most:
            raise Refusal(
                400, f"an episode may have {most} replies: end it, or raise rollout.max_turns"
            )
        return self._gateway.sampling(options, episode)

    def _overflowed(self, overflow: ContextOverflow, count: int) -> Answer:
        if self._episode is None:
            raise overflow
        notice = _notice(self._episode, count, str(overflow))
        return Answer("", overflow.tokens, {"context_overflow": True}, notice)

    def _prompt_of_ids(self, ids: list[int]) -> Prompt:
        self.check_tokens(len(ids))
        self._generator.check(given := tuple(ids), "the prompt")
        return Prompt(Piece(self.chat.decode(given), given))


async def _notice(episode: OpenEpisode, count: int, reason: str) -> Growing:
    """Replies with an overflow notice. The episode stays open, so its client can still score it."""
    with episode.calling(0):
        episode.turns_at_overflow = len(episode.policy.turns)
    yield [Reply(text=f"{OVERFLOW}: {reason}", finish_reason="length")] * count
