"""Who replies: the model, the teacher, or a baseline. An agent lasts for one episode."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from agent_trainer.rollout.chat import Chat, Piece
from agent_trainer.rollout.context import Context, ContextFullError, History
from agent_trainer.rollout.env_adapter import EnvAdapter
from agent_trainer.rollout.env_host import Env
from agent_trainer.rollout.reply import bare_reply, with_action
from agent_trainer.sampler.api import ApiSampler, PromptTooLongError
from agent_trainer.sampler.interface import Request, Sampler
from agent_trainer.schema import EpisodeConfig
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Turn


class Agent(Protocol):
    async def reply(self, observation: str) -> Turn | None:
        """The prompt and reply of the next turn; None to give up."""


# (environment, system prompt, the episode's seed). A model can also be asked with no environment.
AgentFactory = Callable[[Any, str, int], Agent]


class ModelAgent:
    def __init__(
        self,
        sampler: Sampler,
        chat: Chat,
        config: EpisodeConfig,
        temperature: float,
        env: Env | None,
        system_prompt: str,
        seed: int,
    ) -> None:
        self._sampler, self._chat, self._env = sampler, chat, env
        self._context = Context(chat, system_prompt, config)
        self._request = Request((), config.max_reply_tokens, temperature, seed, chat.stop_ids)

    async def reply(self, observation: str) -> Turn:
        prompt = self._context.prompt(observation)
        seed = derive_seed(self._request.seed)  # A chain: one seed a turn.
        self._request = replace(self._request, prompt_ids=prompt.ids, seed=seed)
        sampled = await self._sampler.generate(self._request)
        output, reply = self._chat.sampled_reply(sampled.ids)
        self._context.keep(reply, output, await _remembered(self._env, output))
        return Turn(
            prompt.text,
            output,
            prompt.ids,
            sampled.ids,
            sampled.logprobs,
            sampled.versions,
            sampled.finish_reason,
        )


class ApiAgent:
    """Only the server knows what fits, so the oldest turns go when it says that they do not."""

    def __init__(
        self,
        sampler: ApiSampler,
        config: EpisodeConfig,
        temperature: float,
        env: Env | None,
        system_prompt: str,
        seed: int,
    ) -> None:
        self._sampler, self._env, self._seed = sampler, env, seed
        self._limits = config.max_reply_tokens, temperature
        self._history, self._oldest = History(system_prompt, config), 0

    async def reply(self, observation: str) -> Turn:
        self._seed = derive_seed(self._seed)
        starts = self._history.observe(observation)
        for first in range(max(starts[0], self._oldest), starts.stop):
            messages, self._oldest = self._history.messages(first), first
            try:
                output, finish = await self._sampler.chat(messages, *self._limits, self._seed)
            except PromptTooLongError as error:
                refusal = error
                continue
            self._history.add_reply(Piece(await _remembered(self._env, output), ()))
            prompt = "".join(f"[{m.role}]\n{m.content}\n\n" for m in messages) + "[assistant]\n"
            return Turn(prompt, output, finish_reason=finish)
        raise ContextFullError(f"the system prompt and the observation do not fit: {refusal}")


async def _remembered(env: Env | None, reply: str) -> str:
    if env is None or "remember" not in env.abilities.methods:
        return reply
    return await env.call(EnvAdapter.remember, reply)


class Transcriber:
    """Gives another agent's replies the prompts and the token ids that the model's would have."""

    def __init__(
        self,
        writer: AgentFactory,
        chat: Chat,
        config: EpisodeConfig,
        env: Env,
        system_prompt: str,
        seed: int,
    ) -> None:
        self._writer, self._chat = writer(env, system_prompt, seed), chat
        self._context, self._env = Context(chat, system_prompt, config), env

    async def reply(self, observation: str) -> Turn | None:
        prompt = self._context.prompt(observation)
        if (written := await self._writer.reply(observation)) is None:
            return None
        reply = self._chat.written_reply(written.output)
        self._context.keep(reply, written.output, await _remembered(self._env, written.output))
        return Turn(prompt.text, written.output, prompt.ids, reply.ids)


class Demonstrator:
    """The teacher, with a random action in place of its own on a share of the turns."""

    def __init__(self, random_share: float, env: Env, system_prompt: str, seed: int) -> None:
        self._env, self._random_share, self._rng = env, random_share, random.Random(seed)

    async def reply(self, observation: str) -> Turn:
        reply = await self._env.call(EnvAdapter.teacher)
        slips = self._rng.random() < self._random_share
        if slips and (actions := await self._env.call(EnvAdapter.legal_actions)):
            reply = with_action(reply, self._rng.choice(actions))
        return Turn(observation, reply)


class Placeholder:
    """For an environment that offers no way to play it without a model."""

    def __init__(self, env: Env, system_prompt: str, seed: int) -> None: ...

    async def reply(self, observation: str) -> Turn:
        return Turn(observation, "(a reply)")


class Baseline:
    """`random`, `teacher` or `optimal`. It needs no model, so its prompt is the observation."""

    NEEDS = {"random": "legal_actions", "teacher": "teacher", "optimal": "optimal_action"}  # noqa: RUF012

    def __init__(self, kind: str, env: Env, system_prompt: str, seed: int) -> None:
        self._kind, self._env, self._rng = kind, env, random.Random(seed)

    async def reply(self, observation: str) -> Turn | None:
        if self._kind == "teacher":
            return Turn(observation, await self._env.call(EnvAdapter.teacher))
        if self._kind == "optimal":
            action = await self._env.call(EnvAdapter.optimal_action)
        else:
            action = self._rng.choice(await self._env.call(EnvAdapter.legal_actions) or [""])
        return Turn(observation, bare_reply(action)) if action else None
