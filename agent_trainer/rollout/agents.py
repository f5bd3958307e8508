"""Who replies: the model, the teacher, or a baseline. An agent lasts for one episode."""

import random
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from agent_trainer.rollout.chat import Chat
from agent_trainer.rollout.context import Context
from agent_trainer.rollout.env_adapter import EnvAdapter
from agent_trainer.rollout.env_host import Env
from agent_trainer.rollout.reply import bare_reply, with_action
from agent_trainer.sampler.interface import Request, Sampler
from agent_trainer.schema import RolloutConfig
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Turn


class Agent(Protocol):
    async def reply(self, observation: str) -> Turn | None:
        """The prompt and reply of the next turn; None to give up."""


# (environment, system prompt, the episode's seed)
AgentFactory = Callable[[Env, str, int], Agent]


class ModelAgent:
    def __init__(
        self,
        sampler: Sampler,
        chat: Chat,
        config: RolloutConfig,
        temperature: float,
        env: Env,
        system_prompt: str,
        seed: int,
    ) -> None:
        self._sampler, self._chat = sampler, chat
        self._context = Context(chat, system_prompt, config)
        self._request = Request((), config.max_reply_tokens, temperature, seed, chat.stop_ids)

    async def reply(self, observation: str) -> Turn:
        prompt = self._context.prompt(observation)
        seed = derive_seed(self._request.seed)  # A chain: one seed a turn.
        self._request = replace(self._request, prompt_ids=prompt.ids, seed=seed)
        sampled = await self._sampler.generate(self._request)
        output, reply = self._chat.sampled_reply(sampled.ids)
        self._context.add_reply(reply)
        return Turn(
            prompt.text,
            output,
            prompt.ids,
            sampled.ids,
            sampled.logprobs,
            sampled.versions,
            sampled.finish_reason,
        )


class Demonstrator:
    """The teacher, writing as the model would. Without a `chat` it gives text alone.

    Now and then it plays a random action, so that the data shows how to recover from a slip.
    The record of that turn keeps the teacher's own choice in `reply_ids`, which is what is
    learnt; the history and the environment get the action that was played.
    """

    def __init__(
        self,
        chat: Chat | None,
        config: RolloutConfig,
        random_share: float,
        env: Env,
        system_prompt: str,
        seed: int,
    ) -> None:
        self._chat, self._env, self._random_share = chat, env, random_share
        self._context = Context(chat, system_prompt, config) if chat else None
        self._rng = random.Random(seed)

    async def reply(self, observation: str) -> Turn:
        played = taught = await self._env.call(EnvAdapter.teacher)
        if self._rng.random() < self._random_share:
            actions = await self._env.call(EnvAdapter.legal_actions)
            played = with_action(taught, self._rng.choice(actions)) if actions else taught
        if self._chat is None or self._context is None:
            return Turn(observation, played)
        prompt = self._context.prompt(observation)
        self._context.add_reply(self._chat.written_reply(played))
        return Turn(prompt.text, played, prompt.ids, self._chat.written_reply(taught).ids)


class StandIn:
    """Any plausible reply, so that `mode=check` can show real prompts without a model."""

    def __init__(
        self,
        chat: Chat,
        config: RolloutConfig,
        methods: frozenset[str],
        env: Env,
        system_prompt: str,
        seed: int,
    ) -> None:
        self._chat, self._context = chat, Context(chat, system_prompt, config)
        kinds = [kind for kind in ("teacher", "random") if Baseline.NEEDS[kind] in methods]
        self._writer = Baseline(kinds[0], env, system_prompt, seed) if kinds else None

    async def reply(self, observation: str) -> Turn:
        prompt = self._context.prompt(observation)
        written = await self._writer.reply(observation) if self._writer else None
        output = written.output if written else "(a reply)"
        self._context.add_reply(reply := self._chat.written_reply(output))
        return Turn(prompt.text, output, prompt.ids, reply.ids)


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
