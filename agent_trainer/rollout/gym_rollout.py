"""The rollout of a gymnasium environment: observe, reply, step."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.hosting.host import Host, Hosted
from agent_trainer.rollout import reply_format
from agent_trainer.rollout.adapters.gym import EnvAdapter, Step
from agent_trainer.rollout.outcome import Ending
from agent_trainer.rollout.policy import LimitReached, Policy
from agent_trainer.rollout.problem import Problem
from agent_trainer.rollout.runner import failure
from agent_trainer.trajectory import EndReason
from agent_trainer.user_code.copies import own_copy
from agent_trainer.user_code.faults import HookError

# Writes a reply in the model's place, from the environment's own methods. None gives up.
Script = Callable[[Hosted], Awaitable[str | None]]

SCRIPT_NEEDS = {"random": "legal_actions", "teacher": "teacher", "optimal": "optimal_action"}


@dataclass(frozen=True)
class GymRollout:
    host: Host
    methods: frozenset[str]  # The optional ones that the environment has.
    limits: EpisodeConfig
    script: Script | None = None

    async def __call__(self, problem: Problem, policy: Policy) -> Ending:
        game = _Game(self, policy)
        try:
            async with self.host.lend() as env:
                ending = Ending(reason=await game.play(env, problem), success=game.success)
        except LimitReached as full:
            error = None if policy.turns else str(full)
            ending = Ending(reason="context_full", success=game.success, error=error)
        except HookError as fault:
            ending = failure(fault)
        return replace(
            ending, problem_id=game.problem_id, last_info=game.info, trimmed=game.trimmed
        )


async def start(env: Hosted, problem: Problem, limits: EpisodeConfig) -> tuple[Step, str]:
    """The first observation and the system prompt, which may be empty."""
    step = await env.call(EnvAdapter.reset, problem.seed, own_copy(problem.options))
    default = reply_format.DEFAULT_SYSTEM_PROMPT if limits.reply_format == "answer" else ""
    return step, await env.call(EnvAdapter.system_prompt) or default


def script_of(agent: str, limits: EpisodeConfig, seed: int, random_share: float = 0.0) -> Script:
    """`random`, `optimal`, or the `teacher`, which acts at random on a share of its turns."""
    rng, is_raw = random.Random(seed), limits.reply_format == "raw"

    async def teach(env: Hosted) -> str:
        reply = await env.call(EnvAdapter.teacher)
        if rng.random() < random_share and (actions := await env.call(EnvAdapter.legal_actions)):
            action = rng.choice(actions)
            return action if is_raw else reply_format.with_action(reply, action)
        return reply

    async def act(env: Hosted) -> str | None:
        if agent == "optimal":
            action = await env.call(EnvAdapter.optimal_action)
        else:
            action = rng.choice(await env.call(EnvAdapter.legal_actions) or [""])
        if not action:
            return None
        return action if is_raw else reply_format.bare_reply(action)

    return teach if agent == "teacher" else act


class _Game:
    """One episode in progress. What it has learnt outlasts a fault."""

    def __init__(self, rollout: GymRollout, policy: Policy) -> None:
        self._rollout, self._policy, self._limits = rollout, policy, rollout.limits
        self._history: list[dict[str, str]] = []  # Observations and replies in turn.
        self._oldest = 0  # The first turn that still fits the context.
        self.problem_id: str | None = None
        self.success: bool | None = None
        self.info: dict[str, Any] = {}
        self.trimmed = False

    async def play(self, env: Hosted, problem: Problem) -> EndReason:
        step, system_prompt = await start(env, problem, self._limits)
        self.problem_id = str(step.info.get("problem_id", problem.id))
        self._note(step)
        system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        for _ in range(self._limits.max_turns):
            self._history.append({"role": "user", "content": step.observation})
            if (reply := await self._reply(env, system)) is None:
                return "gave_up"
            self._policy.annotate(action=None, info=step.info)  # It stays if the action fails.
            self._history.append({"role": "assistant", "content": await self._recall(env, reply)})
            step = await self._act(env, reply, step)
            self._note(step)
            if step.terminated or step.truncated:
                return "terminated" if step.terminated else "truncated"
        return "max_turns"

    async def _reply(self, env: Hosted, system: list[dict[str, str]]) -> str | None:
        """The prompt holds the last `history_turns` turns, or as many of them as fit."""
        turn, window, written = len(self._history) // 2, self._limits.history_turns, None
        if self._rollout.script:
            await asyncio.sleep(0)  # Scripted episodes take turns with the others too.
            if (written := await self._rollout.script(env)) is None:
                return None
        wanted = 0 if window is None else max(0, turn - window)
        self._oldest = max(self._oldest, wanted)
        while True:
            messages = [*system, *self._history[2 * self._oldest :]]
            try:
                if written is None:
                    written = (await self._policy.chat(messages))["content"]
                else:
                    self._policy.write(messages, written)
            except LimitReached:
                if self._oldest == turn:
                    raise
                self._oldest += 1
            else:
                self.trimmed |= self._oldest > wanted
                return written

    async def _recall(self, env: Hosted, reply: str) -> str:
        """The reply as later prompts hold it."""
        if "remember" not in self._rollout.methods:
            return reply
        if (remembered := await env.call(EnvAdapter.remember, reply)) != reply:
            self._policy._keep_verbatim(remembered)
        return remembered

    async def _act(self, env: Hosted, reply: str, step: Step) -> Step:
        """A malformed reply costs the penalty and the turn, and the environment does not move."""
        limits, rewards = self._limits, dict[str, float]()
        if "score_reply" in self._rollout.methods:
            rewards = await env.call(EnvAdapter.score_reply, reply)
        action: str | None = reply
        if limits.reply_format == "answer":
            prompt = self._policy.turns[-1].prompt
            must_think = limits.require_think and not self._policy._reasoning_is_off()
            action = reply_format.parse_action(reply, must_think, prompt)
        if action is not None:
            self._policy.annotate(sent_action=action)
            step = await env.call(EnvAdapter.step, action)
            rewards |= {name: rewards.get(name, 0.0) + part for name, part in step.rewards.items()}
        if action is None or step.info.get("invalid_action"):
            action, rewards["format"] = None, rewards.get("format", 0) + limits.format_penalty
        elif limits.short_think_penalty and reply_format.thinks_too_little(reply):
            rewards["short_think"] = limits.short_think_penalty
        self._policy.annotate(action=action, reward_breakdown=rewards)
        return step

    def _note(self, step: Step) -> None:
        self.info = step.info
        if step.info.get("success") is not None:
            self.success = step.info["success"]
