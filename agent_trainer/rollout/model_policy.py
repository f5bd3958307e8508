"""The policy of a model that we run. A rollout and the gateway both sample through it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any

from agent_trainer.chat.constraints import short_reply
from agent_trainer.chat.messages import Message
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.template import Chat
from agent_trainer.chat.tool_schemas import tool_schema
from agent_trainer.chat.transcript import Prompt, Transcript
from agent_trainer.concurrency import together
from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.model.grammar import Matcher
from agent_trainer.rollout.policy import FILLER, LimitReached, Messages, Policy, Question, Tools
from agent_trainer.sampler.interface import Completion, Request, Sampler
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import UNPARSED, Grammar, Ids, Turn

# Engines see only token ids. So a reply that is streamed or has stop strings is sampled this many
# tokens at a time, and each request continues from the engine's KV cache.
_CHUNK_TOKENS = 16


@dataclass(frozen=True)
class Sampling:
    n: int
    max_tokens: int
    temperature: float
    seed: int
    stops: tuple[str, ...] = ()
    keeps_stop: bool = False
    # The values used in place of an outside caller's options; None where one was ignored.
    overridden: dict[str, Any] = field(default_factory=dict)
    grammar: Grammar | None = None


class ModelPolicy(Policy):
    def __init__(
        self,
        limits: EpisodeConfig,
        seed: int,
        chat: Chat,
        sampler: Sampler | None,
        temperature: float = 1.0,
    ) -> None:
        """With no `sampler`, the policy can still give written replies their token ids."""
        super().__init__(limits, seed)
        self.sampler, self._chat, self._temperature = sampler, chat, temperature
        self._transcript, self._format = Transcript(chat), chat.format
        self._unsaid: dict[object, tuple[Prompt, Reply]] = {}
        # The prompts of streams that were not read to their end, and which were asked for again.
        self._undelivered: dict[object, Ids] = {}
        self._asked_again: set[object] = set()

    @property
    def turns(self) -> list[Turn]:
        """The turns so far, without any stream that its caller dropped and then asked for again."""
        return [turn for key, turn in self._turns.items() if key not in self._asked_again]

    @property
    def transcript(self) -> Transcript:
        """The transcript, brought up to date. Replies are added here, not each time they grow."""
        for prompt, reply in self._unsaid.values():
            self._transcript.add(prompt, reply)
        self._unsaid.clear()
        return self._transcript

    def prompt_ids(self, messages: Messages, tools: Tools = ()) -> Ids:
        schemas = list(map(tool_schema, tools))
        return self.transcript.chat_prompt(self._read(messages), schemas).piece.ids

    async def replies(
        self,
        prompt: Prompt,
        sampling: Sampling,
        streamed: bool,
        run: Callable[[Coroutine[Any, Any, Any]], Awaitable[None]],
    ) -> AsyncGenerator[list[Reply], None]:
        """Samples replies, and yields the same list each time they grow, until all have ended.

        `run` awaits each round of sampling. A reply is on record before the caller sees it, as the
        caller may end the episode at once.
        """
        replies = [Reply() for _ in range(sampling.n)]
        keys = [object() for _ in replies]
        self._asked_again |= {k for k, ids in self._undelivered.items() if ids == prompt.piece.ids}
        self._undelivered |= dict.fromkeys(keys if streamed else (), prompt.piece.ids)
        while growing := [index for index, one in enumerate(replies) if not one.finish_reason]:
            await run(
                together(self._grow(prompt, sampling, n, replies[n], streamed) for n in growing)
            )
            if streamed or all(reply.finish_reason for reply in replies):
                for key, reply in zip(keys, replies, strict=True):
                    self._record(key, prompt, reply)
            yield replies
        for key in keys:  # These were delivered, even if a concurrent call had the same prompt.
            self._undelivered.pop(key, None)
            self._asked_again.discard(key)

    async def _answer(self, question: Question) -> tuple[object, str]:
        if self.sampler is None and question.constraint is None:
            return await super()._answer(question)
        prompt = self._fitting(question.messages, question.tools, question.max_tokens)
        sampling = Sampling(
            1, question.max_tokens, self._temperature, question.seed, question.stops
        )
        if question.constraint:
            grammar = question.constraint.grammar(self._chat, prompt.piece.text)
            sampling = replace(sampling, grammar=grammar)
        reply, key = self._from_the_past(prompt, sampling), object()
        async with self._sampling():
            while not reply.finish_reason:
                await self._grow(prompt, sampling, 0, reply, streamed=False)
        if self._past and self._past.start:  # Its first tokens were not sampled.
            reply.logprobs = reply.versions = ()
        self._record(key, prompt, reply)
        return key, reply.text

    def _from_the_past(self, prompt: Prompt, sampling: Sampling) -> Reply:
        """The part of the next reply that a branch dictates: all of it, its start, or nothing."""
        chat, text = self._chat, prompt.piece.text
        if self._past is None:
            return Reply()
        if (turn := self._past.take(text, prompt.newest)) is None:
            start = chat.encode_output(self._past.start, text) if self._past.start else ()
            return Reply(start[: sampling.max_tokens - 1])
        ids = turn.reply_ids or chat.encode_output(turn.output, text)
        if not turn.reply_ids and turn.finish_reason != "length":
            ids = chat.ended(ids, text, prompt.tools)
        reply = Reply(
            ids,
            turn.logprobs or (),
            turn.versions or (),
            finish_reason=turn.finish_reason or "stop",
            grammar=turn.grammar,
        )
        reply.read(chat, sampling.stops, sampling.keeps_stop, 0)
        return reply

    def _written(self, messages: list[Message], tools: list[Any], reply: str) -> Turn:
        prompt = self._fitting(messages, tools, self._limits.max_reply_tokens)
        ids = self.transcript.add_written(reply, prompt).ids
        return Turn(prompt.piece.text, reply, prompt.piece.ids, ids, action=UNPARSED)

    def _keep_verbatim(self, reply: str) -> None:
        self.transcript.add_verbatim(reply)

    def _fitting(self, messages: list[Message], tools: list[Any], reply_tokens: int) -> Prompt:
        prompt, most = self.transcript.chat_prompt(messages, tools), self._limits.max_context_tokens
        if (count := len(prompt.piece.ids)) + reply_tokens > most:
            raise LimitReached(
                "context_full",
                f"the prompt takes {count} tokens and the reply {reply_tokens}: "
                f"raise rollout.max_context_tokens from {most}",
            )
        return prompt

    async def _grow(
        self, prompt: Prompt, sampling: Sampling, index: int, reply: Reply, streamed: bool
    ) -> None:
        known, count = len(reply.ids), sampling.max_tokens - len(reply.ids)
        count = min(count, _CHUNK_TOKENS) if streamed or sampling.stops else count
        seed = derive_seed(sampling.seed, index, known) if index or known else sampling.seed
        ids, stop_ids = prompt.piece.ids + reply.ids, self._chat.stop_ids
        grammar, written = sampling.grammar, reply.ids if sampling.grammar else ()
        request = Request(ids, count, sampling.temperature, seed, stop_ids, grammar, written)
        reply.grammar = grammar.text if grammar else None
        new = await self.sampler.generate(request) if self.sampler else self._filler(sampling)
        reply.ids += new.ids
        reply.logprobs += new.logprobs or ()
        reply.versions += new.versions
        if (
            new.finish_reason == "stop"
            or len(new.ids) != count
            or count + known >= sampling.max_tokens
        ):
            reply.finish_reason = new.finish_reason
        if (
            grammar
            and new.finish_reason == "stop"
            and not Matcher(grammar, reply.ids[:-1]).is_complete
        ):
            reply.finish_reason = "length"  # At its limits on work, llguidance allows only a stop.
        reply.read(self._chat, sampling.stops, sampling.keeps_stop, known)

    def _filler(self, sampling: Sampling) -> Completion:
        """A complete placeholder reply, for use while no model is loaded."""
        ids = self._chat.written_reply(FILLER).ids
        if sampling.grammar:
            ids = short_reply(self._chat, sampling.grammar, sampling.max_tokens)
        return Completion(ids, (), (), "stop")

    def _record(self, key: object, prompt: Prompt, reply: Reply) -> None:
        self._unsaid[key] = prompt, reply
        output = self._chat.sampled_reply(reply.ids)[0]
        if prompt.context is not None:  # Rewards and analysis look for reasoning in `<think>` tags.
            output = self._format.content(output, prompt.piece.text)
        self._turns[key] = Turn(
            prompt=prompt.piece.text,
            output=output,
            prompt_ids=prompt.piece.ids,
            reply_ids=reply.ids,
            logprobs=reply.logprobs or None,
            versions=reply.versions,
            finish_reason=reply.finish_reason or "length",
            grammar=reply.grammar,
            action=UNPARSED,
        )
