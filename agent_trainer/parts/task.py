"""The run's environments with their problems, checked and ready to play."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agent_trainer.concurrency import together
from agent_trainer.errors import UserError
from agent_trainer.rollout.agents import (
    AgentFactory,
    ApiAgent,
    Baseline,
    Demonstrator,
    ModelAgent,
    Placeholder,
    Transcriber,
)
from agent_trainer.rollout.chat import Chat
from agent_trainer.rollout.env_host import Env, EnvError, EnvHost
from agent_trainer.rollout.episode import EpisodeRunner
from agent_trainer.rollout.pacing import Pacer
from agent_trainer.sampler.api import ApiSampler
from agent_trainer.sampler.pool import SamplerPool
from agent_trainer.schema import Config, TaskConfig
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.environment import EnvironmentSource
from agent_trainer.sources.problems import Problems
from envs import CHALLENGES

_MIN_TEXT_EPISODES, _MAX_TEXT_EPISODES = 256, 2048
_RESET_TRIES = 3

Agents = Callable[["Task"], AgentFactory]  # Who plays each task.


@dataclass(frozen=True)
class Task:
    config: Config
    own: TaskConfig
    seed: int
    problems: Problems
    runner: EpisodeRunner
    evaluation_runner: EpisodeRunner  # Paused training episodes must not keep it waiting.
    proposer: "Task | None" = None  # The challenger that sets its problems.

    @property
    def name(self) -> str:
        return self.runner.host.name

    @property
    def prefix(self) -> str:
        """Starts the ids of its groups and episodes."""
        return f"{self.name}/" if self.config.tasks else ""

    def under(self, config: Config, **limits: Any) -> "Task":
        """The same task for another model, with other `rollout` keys."""
        own = self.own.model_copy(update={"rollout": self.own.rollout.model_copy(update=limits)})
        return replace(self, config=config, own=own)

    def can(self, method: str) -> bool:
        return method in self.runner.host.abilities.methods

    @property
    def warms_up(self) -> bool:
        """A task that never has weight is only evaluated, so nothing may be learnt from it."""
        return self.can("teacher") and bool(self.own.weight or self.own.last_weight)

    def model_agent(self, pool: SamplerPool, chat: Chat, evaluation: bool = False) -> AgentFactory:
        temperature = (self.config.eval if evaluation else self.config.rollout).temperature

        def agent(env: Env, system_prompt: str, seed: int) -> ModelAgent:
            sampler = pool.route(seed, evaluation)
            return ModelAgent(
                sampler, chat, self.own.rollout, temperature, env, system_prompt, seed
            )

        return agent

    def api_agent(self, sampler: ApiSampler, evaluation: bool) -> AgentFactory:
        temperature = (self.config.eval if evaluation else self.config.rollout).temperature
        return partial(ApiAgent, sampler, self.own.rollout, temperature)

    def source(self, agent: AgentFactory) -> EnvironmentSource:
        size = self.own.rollout.episodes_per_group
        return EnvironmentSource(self.runner, self.problems, agent, size, self.seed, self.prefix)

    def demonstrations(self, chat: Chat | None, stream: str = "warm start") -> EnvironmentSource:
        """Episodes played without a model: by the teacher, if any. Text alone with no `chat`."""
        can_guess = self.can("legal_actions")
        agent: AgentFactory = partial(Baseline, "random") if can_guess else Placeholder
        if self.can("teacher"):
            agent = partial(Demonstrator, self.config.warm_start.random_action_share * can_guess)
        if chat:
            agent = partial(Transcriber, agent, chat, self.own.rollout)
        return EnvironmentSource(
            self.runner, self.problems, agent, 1, self.seed, self.prefix, stream
        )

    async def texts(self) -> list[str]:
        """Text of this task, from training problems only, to fit a tokenizer to."""
        warm = self.config.warm_start  # The longer it is, the more rare phrases it meets.
        count = min(
            max(warm.steps * warm.episodes_per_step // 3, _MIN_TEXT_EPISODES), _MAX_TEXT_EPISODES
        )
        groups = await together(map(self.demonstrations(None).group, range(count)))
        turns = [turn for group in groups for turn in group.episodes[0].turns]
        texts = [text for turn in turns for text in (turn.prompt, turn.output)]
        return [await self.system_prompt(), *texts]

    async def system_prompt(self) -> str:
        """Also proves that the environment resets. One bad problem is not fatal."""
        for index in range(_RESET_TRIES):
            problem = (
                self.problems.evaluation(index)
                if self.config.mode == "eval"
                else self.problems.training(index)
            )
            try:
                return (await self.runner.opening(problem)).system_prompt
            except EnvError as error:
                fault = error
        raise UserError(f"the environment {self.name} does not start: {fault}") from fault


def with_proposers(tasks: list[Task]) -> list[Task]:
    return [*tasks, *(task.proposer for task in tasks if task.proposer)]


def splits(tasks: list[Task]) -> dict[str, dict[str, int]]:
    return {task.name: task.problems.split for task in tasks}


@asynccontextmanager
async def open_tasks(config: Config) -> AsyncIterator[list[Task]]:
    most = config.rollout.max_concurrent_episodes
    if config.sampler.backend == "api":  # More would only be more work to lose at a stop.
        most = min(most, config.sampler.max_batch_replies)
    pacers = Pacer(most, config.lockstep, config.task_timeout), Pacer(most, config.lockstep)
    async with AsyncExitStack() as stack:
        tasks = []
        for name, own in config.mix.items():
            if name in config.outside:
                continue
            try:
                task = await _open(config, own, stack, pacers)
                if name == config.challenged and config.mode != "eval":
                    proposer = await _open(config, _proposing(config, own), stack, pacers)
                    task = replace(task, proposer=proposer)
                tasks.append(task)
            except UserError as error:
                if not config.tasks:
                    raise
                raise UserError(f"in tasks.{name}, where env.* is env_args.*: {error}") from error
        taught = config.warm_start.data or any(task.warms_up for task in with_proposers(tasks))
        if config.trains and config.warm_start.steps and not taught:
            trained = max(tasks, key=lambda task: task.own.last_weight)
            trained.runner.host.require("teacher", "the warm start", "set warm_start.steps=0")
        yield tasks


def _proposing(config: Config, solving: TaskConfig) -> TaskConfig:
    """A proposal earns the difficulty reward or nothing, so it has no penalties."""
    assert config.challenger is not None
    kind, solver = config.challenger.kind, solving.env_args
    if kind not in CHALLENGES and ":" not in kind:
        raise UserError(f"challenger.kind must be {', '.join(CHALLENGES)} or path/to/file.py:Class")
    proposer_id, solver_id = CHALLENGES.get(kind, (kind, solver.id))
    if solver.id != solver_id and solver.id.startswith("agent_trainer/"):  # A user's own may fit.
        raise UserError(
            f"challenger.kind={kind} sets what {solver.name} cannot play: use env={kind}"
        )
    env = solver.model_copy(update={"name": f"{solver.name}/proposer", "id": proposer_id})
    limits = {"max_turns": config.challenger.max_turns, "history_turns": None}
    lenient = {"require_think": False, "format_penalty": 0.0, "short_think_penalty": 0.0}
    rollout = solving.rollout.model_copy(update=limits | lenient)
    return solving.model_copy(update={"env_args": env, "rollout": rollout})


async def _open(
    config: Config, own: TaskConfig, stack: AsyncExitStack, pacers: tuple[Pacer, Pacer]
) -> Task:
    host = await stack.enter_async_context(
        EnvHost(own.env_args, config.rollout.env_timeout_seconds)
    )
    await host.preflight()
    if (agent := config.eval.agent) != "model":
        host.require(Baseline.NEEDS[agent], f"eval.agent={agent}", "choose another agent")
    held_out = config.eval.episodes if config.run.eval_every and config.mode != "eval" else 0
    seed = derive_seed(config.run.seed, host.name) if config.tasks else config.run.seed
    problems = await Problems.of(host, held_out, seed)
    if host.name == config.challenged and not config.warm_start.steps:
        problems.lend_held_out()
    training, evaluation = (EpisodeRunner(host, own.rollout, pacer) for pacer in pacers)
    task = Task(config, own, seed, problems, training, evaluation)
    await task.system_prompt()
    return task
