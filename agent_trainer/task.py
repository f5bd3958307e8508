"""An environment with its problems, checked and ready to play."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from agent_trainer.errors import UserError
from agent_trainer.evaluation import Evaluator
from agent_trainer.rollout.agents import (
    AgentFactory,
    Baseline,
    Demonstrator,
    Placeholder,
    Transcriber,
)
from agent_trainer.rollout.chat import Chat
from agent_trainer.rollout.env_adapter import EnvAdapter
from agent_trainer.rollout.env_host import EnvError, EnvHost
from agent_trainer.rollout.episode import EpisodeRunner, together
from agent_trainer.schema import Config
from agent_trainer.sources.environment import EnvironmentSource
from agent_trainer.sources.problems import Problems

_TEXT_EPISODES = 256
_RESET_TRIES = 3


@dataclass(frozen=True)
class Task:
    config: Config
    runner: EpisodeRunner
    problems: Problems

    def source(self, agent: AgentFactory) -> EnvironmentSource:
        size, seed = self.config.rollout.episodes_per_group, self.config.run.seed
        return EnvironmentSource(self.runner, self.problems, agent, size, seed)

    def demonstrations(self, chat: Chat | None, stream: str = "warm start") -> EnvironmentSource:
        """Episodes played without a model: by the teacher, if any. Text alone with no `chat`."""
        methods = self.runner.host.abilities.methods
        can_guess = "legal_actions" in methods
        agent: AgentFactory = partial(Baseline, "random") if can_guess else Placeholder
        if "teacher" in methods:
            agent = partial(Demonstrator, self.config.warm_start.random_action_share * can_guess)
        if chat:
            agent = partial(Transcriber, agent, chat, self.config.rollout)
        seed = self.config.run.seed
        return EnvironmentSource(self.runner, self.problems, agent, 1, seed, stream)

    def evaluator(self, agent: AgentFactory) -> Evaluator:
        return Evaluator(self.runner, self.problems, agent, self.config.eval, self.config.run.seed)

    async def texts(self) -> list[str]:
        """Text of this task, from training problems only, to fit a tokenizer to."""
        groups = await together(map(self.demonstrations(None).group, range(_TEXT_EPISODES)))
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
                async with self.runner.host.lend() as env:
                    return (await env.call(EnvAdapter.reset, problem.seed, problem.options))[1]
            except EnvError as error:
                fault = error
        raise UserError(
            f"the environment {self.runner.host.name} does not start: {fault}"
        ) from fault


@asynccontextmanager
async def open_task(config: Config) -> AsyncIterator[Task]:
    async with EnvHost(config.env, config.rollout.env_timeout_seconds) as host:
        if config.mode == "eval" and (agent := config.eval.agent) != "model":
            host.require(Baseline.NEEDS[agent], f"eval.agent={agent}", "choose another agent")
        if config.mode != "eval" and config.warm_start.steps:
            host.require("teacher", "the warm start", "set warm_start.steps=0")
        held_out = config.eval.episodes if config.run.eval_every and config.mode != "eval" else 0
        problems = await Problems.of(host, held_out, config.run.seed)
        task = Task(config, EpisodeRunner(host, config.rollout, config.run.deterministic), problems)
        await task.system_prompt()
        yield task
