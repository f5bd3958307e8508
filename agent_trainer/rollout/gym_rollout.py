"""The rollout of a gymnasium environment: observe, reply, step."""

import asyncio
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agent_trainer.config.schema import EpisodeConfig
from agent_trainer.hosting.host import Host, Hosted
from agent_trainer.rollout import reply_format
from agent_trainer.rollout.adapters.gym import Abilities, EnvAdapter, Step
from agent_trainer.rollout.outcome import Ending
from agent_trainer.rollout.policy import LimitReached, Policy
from agent_trainer.rollout.problem import Problem
from agent_trainer.rollout.runner import failure
from agent_trainer.rollout.scripts import Script
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import EndReason
from agent_trainer.user_code.copies import own_copy
from agent_trainer.user_code.faults import HookError


@dataclass
class Participant:
    """One player of one episode, with the conversation that it has had."""

    policy: Policy
    script: Script | None = None  # It writes the replies in the policy's place.
    system: list[dict[str, str]] | None = None  # None until its first turn.
    history: list[dict[str, str]] = field(default_factory=list)  # Observations and replies.
    oldest: int = 0  # The first turn that still fits the context.


@dataclass(frozen=True)
class GymRollout:
    host: Host
    abilities: Abilities
    limits: EpisodeConfig
    script: Script | None = None
    # Opponents by seat. Each takes a seed, and returns the player for one episode.
    opponents: Mapping[str, Callable[[int], Participant]] = field(default_factory=dict)
    seed: int = 0  # The opponents' seeds derive from it.

    async def __call__(self, problem: Problem, policy: Policy) -> Ending:
        game = _Game(self, policy)
        try:
            async with self.host.lend() as env:
                ending = game.ending(await game.play(env, problem))
        except LimitReached as full:
            ending = replace(game.ending("context_full"), error=None if policy.turns else str(full))
        except HookError as fault:
            ending = replace(failure(fault), last_info=game.info)
        return replace(ending, problem_id=game.problem_id, trimmed=game.trimmed)


async def reset(env: Hosted, problem: Problem) -> Step:
    return await env.call(EnvAdapter.reset, problem.seed, own_copy(problem.options))


async def system_prompt(env: Hosted, limits: EpisodeConfig) -> str:
    """The instructions for the player whose turn it is. They may be empty."""
    default = reply_format.DEFAULT_SYSTEM_PROMPT if limits.reply_format == "answer" else ""
    return await env.call(EnvAdapter.system_prompt) or default


class _Game:
    """One episode in progress. Its `problem_id`, `info` and `trimmed` survive an error."""

    def __init__(self, rollout: GymRollout, policy: Policy) -> None:
        self._limits, self._methods = rollout.limits, rollout.abilities.methods
        self._policy, self._players = policy, rollout.abilities.players
        self._opponents = rollout.opponents
        opponents = self._join(rollout.seed)
        self._seats: dict[str | None, Participant] = {
            name: opponents.get(name or "") or Participant(policy, rollout.script)
            for name in self._players or (None,)
        }
        self._awarded = dict.fromkeys(self._players, 0.0)  # Through `info["player_rewards"]`.
        self._earned = dict.fromkeys(self._players, 0.0)  # By each player's own moves.
        self._success: bool | None = None
        self.problem_id: str | None = None
        self.info: dict[str, Any] = {}
        self.trimmed = False

    async def play(self, env: Hosted, problem: Problem) -> EndReason:
        step = await reset(env, problem)
        self.problem_id = problem._id_in(step.info)
        self._note(step)
        for _ in range(self._limits.max_turns):
            seat = self._seats[name := step.info["player"] if self._players else None]
            if seat.system is None:
                text = await system_prompt(env, self._limits)
                seat.system = [{"role": "system", "content": text}] if text else []
            seat.history.append({"role": "user", "content": step.observation})
            if (reply := await self._reply(env, seat)) is None:
                return "gave_up"
            if seat.policy._past and (seed := seat.policy._past.new_luck) is not None:
                await self._reseed(env, seed)
            seat.policy._set(action=None, info=step.info, role=name)  # Even if the action fails.
            recalled = await self._recall(env, seat.policy, reply)
            seat.history.append({"role": "assistant", "content": recalled})
            if moved := await self._act(env, seat.policy, reply, step):
                self._note(step := moved, name)
            if step.terminated or step.truncated:
                return "terminated" if step.terminated else "truncated"
        return "max_turns"

    def ending(self, reason: EndReason) -> Ending:
        if not self._players:
            return Ending(reason=reason, success=self._success, last_info=self.info)
        own = (name for name in self._players if self._seats[name].policy is self._policy)
        returns = {name: self._awarded[name] + self._earned[name] for name in self._players}
        others = (seat.policy for seat in self._seats.values() if seat.policy is not self._policy)
        invalid = [turn.action is None for policy in others for turn in policy.turns]
        return Ending(
            reason=reason,
            counts={"opponent_invalid_share": statistics.fmean(invalid)} if invalid else {},
            role_rewards={name: self._awarded[name] for name in own},
            last_info=self.info | {"player_returns": returns},
        )

    def _join(self, seed: int) -> dict[str, Participant]:
        return {name: join(derive_seed(seed, name)) for name, join in self._opponents.items()}

    async def _reseed(self, env: Hosted, seed: int) -> None:
        """Reseeds the environment and the opponents, who keep their conversations."""
        await env.call(EnvAdapter.reseed, seed % 2**31)
        for name, fresh in self._join(seed).items():
            self._seats[name].script = fresh.script
            self._seats[name].policy._seed = fresh.policy._seed

    async def _reply(self, env: Hosted, seat: Participant) -> str | None:
        """The player's next reply, or None if its script gives up.

        The prompt holds the last `history_turns` turns, or as many of them as fit.
        """
        turn, window, written = len(seat.history) // 2, self._limits.history_turns, None
        if seat.script:
            await asyncio.sleep(0)  # Scripted episodes take turns with the others too.
            if (written := await seat.script(env, seat.history[-1]["content"])) is None:
                return None
        wanted = 0 if window is None else max(0, turn - window)
        seat.oldest = max(seat.oldest, wanted)
        while True:
            messages = [*(seat.system or ()), *seat.history[2 * seat.oldest :]]
            try:
                if written is None:
                    written = (await seat.policy.chat(messages))["content"]
                else:
                    seat.policy.write(messages, written)
            except LimitReached:
                if seat.oldest == turn:
                    raise
                seat.oldest += 1
            else:
                self.trimmed |= seat.oldest > wanted
                return written

    async def _recall(self, env: Hosted, policy: Policy, reply: str) -> str:
        """The reply as later prompts hold it."""
        if "remember" not in self._methods:
            return reply
        if (remembered := await env.call(EnvAdapter.remember, reply)) != reply:
            policy._keep_verbatim(remembered)
        return remembered

    async def _act(self, env: Hosted, policy: Policy, reply: str, step: Step) -> Step | None:
        """Steps the environment with the reply's action, and records the turn's rewards.

        A malformed reply returns None: it costs the format penalty and the turn, and makes no step.
        """
        limits, rewards, moved = self._limits, dict[str, float](), None
        if "score_reply" in self._methods:
            rewards = await env.call(EnvAdapter.score_reply, reply)
        action: str | None = reply
        if limits.reply_format == "answer":
            must_think = limits.require_think and not policy._reasoning_is_off()
            action = reply_format.parse_action(reply, must_think, policy.turns[-1].prompt)
        elif policy.turns[-1].finish_reason == "length" and "</think>" not in reply:
            # With neither tag, reasoning that was cut off would read as a move.
            action = reply_format.with_opening_tag(reply, policy.turns[-1].prompt)
        if action is not None:
            policy.annotate(sent_action=action)
            moved = step = await env.call(EnvAdapter.step, action)
            rewards |= {name: rewards.get(name, 0.0) + part for name, part in step.rewards.items()}
        if action is None or step.info.get("invalid_action"):
            action, rewards["format"] = None, rewards.get("format", 0) + limits.format_penalty
        elif limits.short_think_penalty and reply_format.thinks_too_little(reply):
            rewards["short_think"] = limits.short_think_penalty
        cause = str(moved.info.get("failure_cause") or "") if moved else ""
        policy.annotate(action=action, reward_breakdown=rewards, failure_cause=cause or None)
        return moved

    def _note(self, step: Step, mover: str | None = None) -> None:
        self.info = step.info
        if step.info.get("success") is not None:
            self._success = step.info["success"]
        if mover:
            self._earned[mover] += sum(step.rewards.values())
            for name, reward in step.info.get("player_rewards", {}).items():
                self._awarded[name] += reward
