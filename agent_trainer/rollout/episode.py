"""One episode, from reset to its end."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field, replace
from typing import Any

from agent_trainer.rollout.agents import AgentFactory
from agent_trainer.rollout.context import ContextFullError
from agent_trainer.rollout.env_adapter import EnvAdapter, Step
from agent_trainer.rollout.env_host import Env, EnvError, EnvHost, EnvTimeoutError
from agent_trainer.rollout.pacing import Pacer
from agent_trainer.rollout.reply import parse_action, thinks_too_little
from agent_trainer.schema import EpisodeConfig
from agent_trainer.trajectory import EndReason, Episode, Turn


@dataclass(frozen=True)
class Problem:
    """The arguments of `reset`, and an id for environments that give none."""

    id: str
    seed: int
    options: dict[str, Any]


@dataclass(frozen=True)
class Opening:
    """How a problem starts."""

    problem_id: str
    system_prompt: str
    observation: str

    @property
    def text(self) -> str:
        return f"{self.system_prompt}\n\n{self.observation}"


# (the episode's id, the problem, the episode's seed)
Player = Callable[[str, Problem, int], Coroutine[Any, Any, Episode]]


@dataclass
class _Progress:
    problem_id: str
    turns: list[Turn]
    success: bool | None = None
    info: dict[str, Any] = field(default_factory=dict)

    def note(self, step: Step) -> None:
        self.info = step.info
        if "success" in step.info:
            self.success = bool(step.info["success"])


class EpisodeRunner:
    def __init__(self, host: EnvHost, config: EpisodeConfig, pacer: Pacer) -> None:
        self.host, self._config, self._pacer = host, config, pacer

    async def play(
        self, episode_id: str, problem: Problem, agent: AgentFactory, seed: int
    ) -> Episode:
        """A fault of the environment is returned in the episode. Any other fault is raised."""
        progress, error = _Progress(problem.id, []), None
        end: EndReason
        try:
            async with self._pacer.episode(self.host.name), self.host.lend() as env:
                end = await self._play(env, problem, agent, seed, progress)
        except ContextFullError as full:
            end, error = "context_full", None if progress.turns else str(full)
        except EnvError as fault:
            end = "env_timeout" if isinstance(fault, EnvTimeoutError) else "env_error"
            error, progress.success = str(fault), None
        known = progress.problem_id, tuple(progress.turns), end, progress.success
        return Episode(episode_id, *known, error, last_info=progress.info)

    def player(self, agent: AgentFactory) -> Player:
        return lambda episode_id, problem, seed: self.play(episode_id, problem, agent, seed)

    async def opening(self, problem: Problem) -> Opening:
        """Raises the environment's fault."""
        async with self.host.lend() as env:
            step, system_prompt = await env.call(EnvAdapter.reset, problem.seed, problem.options)
        return Opening(
            str(step.info.get("problem_id", problem.id)), system_prompt, step.observation
        )

    async def _play(
        self, env: Env, problem: Problem, make_agent: AgentFactory, seed: int, progress: _Progress
    ) -> EndReason:
        step, system_prompt = await env.call(EnvAdapter.reset, problem.seed, problem.options)
        progress.problem_id = str(step.info.get("problem_id", problem.id))
        progress.note(step)
        agent = make_agent(env, system_prompt, seed)
        for _ in range(self._config.max_turns):
            await self._pacer.turn()
            turn = await agent.reply(step.observation)
            if turn is None:
                return "gave_up"
            progress.turns.append(replace(turn, info=step.info))  # It stays if the action fails.
            progress.turns[-1], step = await self._act(env, progress.turns[-1], step)
            progress.note(step)
            if step.terminated or step.truncated:
                return "terminated" if step.terminated else "truncated"
        return "max_turns"

    async def _act(self, env: Env, turn: Turn, step: Step) -> tuple[Turn, Step]:
        """A malformed reply costs the penalty and the turn, and the environment does not move."""
        rewards: dict[str, float] = {}
        if "score_reply" in self.host.abilities.methods:
            rewards = await env.call(EnvAdapter.score_reply, turn.output)
        action = parse_action(turn.output, self._config.require_think, turn.prompt)
        if action is not None:
            step = await env.call(EnvAdapter.step, action)
            rewards |= {name: rewards.get(name, 0.0) + part for name, part in step.rewards.items()}
        if action is None or step.info.get("invalid_action"):
            action, rewards["format"] = None, rewards.get("format", 0) + self._config.format_penalty
        elif self._config.short_think_penalty and thinks_too_little(turn.output):
            rewards["short_think"] = self._config.short_think_penalty
        return replace(turn, action=action, reward_breakdown=rewards), step
