"""Players that need no model: the random agent, the teacher, and a user's function."""

import random
from collections.abc import Awaitable, Callable

from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.hosting.host import Host, Hosted
from agent_trainer.rollout import reply_format
from agent_trainer.rollout.adapters.gym import EnvAdapter
from agent_trainer.rollout.adapters.opponent import OpponentAdapter

# Writes a reply in the model's place, from the environment and the observation. None gives up.
Script = Callable[[Hosted, str], Awaitable[str | None]]

SCRIPT_NEEDS = {"random": "legal_actions", "teacher": "teacher", "optimal": "optimal_action"}


def script_of(agent: str, limits: EpisodeConfig, seed: int, random_share: float = 0.0) -> Script:
    """`random`, `optimal`, or the `teacher`, which acts at random on a share of its turns."""
    rng = random.Random(seed)

    async def teach(env: Hosted, _: str) -> str:
        reply = await env.call(EnvAdapter.teacher)
        if rng.random() < random_share and (actions := await env.call(EnvAdapter.legal_actions)):
            action = rng.choice(actions)
            is_raw = limits.reply_format == "raw"
            return action if is_raw else reply_format.with_action(reply, action)
        return reply

    async def act(env: Hosted, _: str) -> str | None:
        if agent == "optimal":
            action = await env.call(EnvAdapter.optimal_action)
        else:
            action = rng.choice(await env.call(EnvAdapter.legal_actions) or [""])
        return _as_reply(action, limits) if action else None

    return teach if agent == "teacher" else act


def script_of_function(host: Host, limits: EpisodeConfig, knows_actions: bool) -> Script:
    """`host` holds the user's function, which is given the observation and the legal actions."""

    async def act(env: Hosted, observation: str) -> str:
        actions = await env.call(EnvAdapter.legal_actions) if knows_actions else []
        async with host.lend() as function:
            action = await function.call(
                OpponentAdapter.move, observation, actions, what=host.label
            )
        return _as_reply(action, limits)

    return act


def _as_reply(action: str, limits: EpisodeConfig) -> str:
    return action if limits.reply_format == "raw" else reply_format.bare_reply(action)
