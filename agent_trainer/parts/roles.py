"""What the model does in each task: play it, set its problems too, or write hints for another."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from agent_trainer.cluster.placement import check_installed
from agent_trainer.errors import UserError
from agent_trainer.parts import origin
from agent_trainer.parts.conversations import read_conversations
from agent_trainer.parts.frozen import as_evaluation, frozen_agents
from agent_trainer.parts.task import Agents, Task
from agent_trainer.rollout.agents import AgentFactory, Baseline
from agent_trainer.rollout.chat import Chat
from agent_trainer.rollout.episode import EpisodeRunner, Player
from agent_trainer.sampler.api import ApiSampler
from agent_trainer.sampler.interface import Message
from agent_trainer.schema import Config, FrozenModelConfig
from agent_trainer.sources.challenger import ChallengerSource
from agent_trainer.sources.shards import Shard, read_ids
from agent_trainer.sources.skill import SkillSource, Tutor, instructions
from agent_trainer.sources.skill_search import SkillSearch
from agent_trainer.sources.supply import Source
from agent_trainer.store.atomic import Staging

_PROBE_TOKENS = 16  # The least that some services take.


@dataclass(frozen=True)
class Roles:
    config: Config
    helpers: dict[str, Agents]  # A skill's `executor`, and its `teacher` if there is one.

    def source(self, task: Task, agents: Agents, chat: Chat | None = None) -> Source:
        config, size = self.config, task.own.rollout.episodes_per_group
        collecting, common = config.mode == "collect", (size, task.seed, task.prefix)
        source: Source = task.source(agents(task))
        if config.challenger and (proposer := task.proposer):
            propose, solve = (one.runner.player(agents(one)) for one in (proposer, task))
            return ChallengerSource(config.challenger, propose, solve, proposer.problems, *common)
        if config.skill:
            tutor = self._tutor(task, task.runner, agents)
            if chat and tutor.distils:
                tutor = replace(tutor, encode=lambda *texts: chat.opening(*texts).ids)
            source = (SkillSearch if collecting else SkillSource)(tutor, task.problems, *common)
        if not collecting:
            return source
        skipped = read_ids(config.collect.skip_ids)
        once = bool(config.skill) and task.problems.count == math.inf
        return Shard(source, config.collect, skipped, task.runner, task.problems, task.prefix, once)

    def contestant(self, agents: Agents, task: Task) -> Player:
        """Who is evaluated."""
        if self.config.skill:
            return self._tutor(task, task.evaluation_runner, agents).evaluate
        return task.evaluation_runner.player(agents(task))

    def baselines(self, agents: Agents, task: Task) -> dict[str, Player]:
        """Who plays the same problems for comparison."""
        runner, players = task.evaluation_runner, dict[str, Player]()
        if task.can("legal_actions"):
            players["random"] = runner.player(partial(Baseline, "random"))
        if skill := self.config.skill:
            attempt = self._tutor(task, runner, agents).attempt
            players |= {"bare": partial(attempt, None), "placebo": partial(attempt, skill.placebo)}
        return players

    def _tutor(self, task: Task, runner: EpisodeRunner, agents: Agents) -> Tutor:
        skill = self.config.skill
        assert skill is not None

        def helper(role: str, model: FrozenModelConfig) -> AgentFactory:
            config = as_evaluation(self.config, model)
            return self.helpers[role](task.under(config, max_reply_tokens=model.max_reply_tokens))

        return Tutor(
            skill,
            runner,
            agents(task),
            helper("executor", skill.executor),
            helper("teacher", skill.teacher) if skill.teacher.path else None,
            task.own.rollout.max_reply_tokens,
            repeats_hint=task.own.rollout.history_turns is not None,
            distils=self.config.algo.surrogate == "opsd" and self.config.mode != "collect",
        )


@asynccontextmanager
async def open_roles(config: Config, tasks: list[Task], staging: Staging) -> AsyncIterator[Roles]:
    async with AsyncExitStack() as stack:
        helpers = {
            role: await stack.enter_async_context(
                frozen_agents(own, tasks, staging, None, role.title())
            )
            for role, own in helper_configs(config).items()
        }
        yield Roles(config, helpers)


async def preflight(config: Config) -> None:
    """What would otherwise fail only after the weights have loaded, or after the warm start."""
    read_ids(config.collect.skip_ids)
    if config.trains and config.warm_start.data:
        read_conversations(config.warm_start.data)
    if config.skill:
        instructions(config.skill.style)
    for role, own in helper_configs(config).items():
        try:
            if own.sampler.backend != "api":
                check_installed(own)
                origin.open_chat(own, origin.named_model(str(own.model.path)))
                continue
            async with aclosing(ApiSampler(own.sampler, str(own.model.path))) as api:
                await api.chat([Message("user", "Hello")], _PROBE_TOKENS, own.eval.temperature, 0)
        except UserError as error:
            raise UserError(f"the preflight of skill.{role} failed: {error}") from error


def helper_configs(config: Config) -> dict[str, Config]:
    skill = config.skill
    models = {"executor": skill.executor, "teacher": skill.teacher} if skill else {}
    return {role: as_evaluation(config, model) for role, model in models.items() if model.path}
