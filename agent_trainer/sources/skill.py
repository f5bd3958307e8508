"""The policy writes a hint, and a frozen executor plays with it. Only the hint is trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agent_trainer.concurrency import together
from agent_trainer.errors import UserError
from agent_trainer.rollout.agents import Agent, AgentFactory
from agent_trainer.rollout.chat import Chat
from agent_trainer.rollout.context import ContextFullError
from agent_trainer.rollout.env_host import Env, EnvError
from agent_trainer.rollout.episode import EpisodeRunner, Problem
from agent_trainer.rollout.reply import split_thinking
from agent_trainer.schema import SkillConfig
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.environment import EnvironmentSource
from agent_trainer.sources.problems import Problems
from agent_trainer.trajectory import EndReason, Episode, Group, Ids, Turn, pass_rate
from envs import prompts

_MAX_SHOWN_CHARACTERS = 2000  # Of a failed attempt.
_PROBLEMS_TRIED = 8  # Under reflexion, for one that the bare executor fails.
_DIAGNOSE = "You see a problem and a failed attempt. Say briefly what went wrong, not the answer."


class AttemptsFailed(Exception):
    """None could be judged, which says nothing about the hint."""


FAULTS = (AttemptsFailed, EnvError, ContextFullError)


def instructions(style: str) -> str:
    try:
        return prompts.render(Path(__file__).parent / "skill_prompts", style)
    except ValueError as error:
        raise UserError(str(error).replace("prompt must", "skill.style must")) from error


def parse_skill(reply: str, prompt: str = "") -> str | None:
    """The last block after the thinking."""
    _, rest = split_thinking(reply, prompt)
    before, closed, _ = rest.partition("<think>")[0].rpartition("</skills>")
    _, found, skill = before.rpartition("<skills>")
    return (skill.partition("</skills>")[0].strip() or None) if closed and found else None


@dataclass
class _Hinted:
    """The hint follows the observation, where small models heed it far more than before it."""

    agent: Agent
    hint: str | None
    repeats: bool

    async def reply(self, observation: str) -> Turn | None:
        hint, self.hint = self.hint, self.hint if self.repeats else None
        return await self.agent.reply(f"{observation}\n\nHint: {hint}" if hint else observation)


@dataclass(frozen=True)
class Brief:
    """What the policy is told about one problem."""

    problem: Problem
    problem_id: str
    plain: str
    privileged: str | None = None  # With a failed attempt, or the teacher's diagnosis of it.


@dataclass(frozen=True)
class Tutor:
    config: SkillConfig
    runner: EpisodeRunner
    writer: AgentFactory
    executor: AgentFactory
    teacher: AgentFactory | None
    max_reply_tokens: int
    repeats_hint: bool  # In every turn, as the first may leave the prompt.
    distils: bool  # The policy then reads only the plain prompt.
    encode: Callable[[str, str], Ids] | None = None  # A prompt from its system and user text.

    async def attempt(self, hint: str | None, name: str, problem: Problem, seed: int) -> Episode:
        def agent(env: Env, system_prompt: str, seed: int) -> Agent:
            return _Hinted(self.executor(env, system_prompt, seed), hint, self.repeats_hint)

        return await self.runner.play(name, problem, agent, seed)

    async def attempts(self, hint: str | None, problem: Problem, seed: int) -> list[Episode]:
        """Those that could be judged."""
        distinct = self.config.attempts if self.config.executor.temperature else 1
        played = await together(
            self.attempt(hint, "", problem, derive_seed(seed, n)) for n in range(distinct)
        )
        if all(episode.failed for episode in played):
            raise AttemptsFailed(f"the executor's attempts failed: {played[0].error}")
        return [episode for episode in played if not episode.failed]

    async def brief(self, problem: Problem, bare: Sequence[Episode], seed: int) -> Brief:
        opening = await self.runner.opening(problem)
        plain = opening.text
        failed = next((episode for episode in bare if not episode.success), None)
        if failed is None or not self.config.reflexion:
            return Brief(problem, opening.problem_id, plain)
        replies = "\n".join(turn.output for turn in failed.turns)[-_MAX_SHOWN_CHARACTERS:]
        shown = f"{plain}\n\nThis attempt failed:\n{replies}"
        if self.teacher:
            diagnosis = await _ask(self.teacher, _DIAGNOSE, shown, derive_seed(seed, "teacher"))
            verdict = diagnosis.output.rpartition("</think>")[2].strip()
            shown = f"{plain}\n\nAn attempt failed, for this reason:\n{verdict}"
        return Brief(problem, opening.problem_id, plain, shown)

    async def write(self, brief: Brief, seed: int) -> Turn:
        system = instructions(self.config.style)
        told = brief.plain if self.distils else brief.privileged or brief.plain
        turn = await _ask(self.writer, system, told, seed)
        privileged = (
            self.encode(system, brief.privileged) if self.encode and brief.privileged else ()
        )
        return replace(
            turn, action=parse_skill(turn.output, turn.prompt), privileged_ids=privileged
        )

    async def episodes(self, name: str, brief: Brief, seed: int, count: int) -> list[Episode]:
        """All hints meet the same seeds of the executor, so that luck does not rank them."""

        async def one(n: int) -> Episode:
            try:
                turn = await self.write(brief, derive_seed(seed, n))
                played = (
                    await self.attempts(turn.action, brief.problem, seed) if turn.action else []
                )
            except FAULTS as fault:
                return failure(f"{name}-{n}", brief.problem_id, fault)
            return self._scored(f"{name}-{n}", brief, turn, played)

        return await together(map(one, range(count)))

    async def evaluate(self, name: str, problem: Problem, seed: int) -> Episode:
        """One attempt. Where the policy wrote no skill, the executor plays bare.

        It is shown no failure, as that would give away the verdict on a held-out problem.
        """
        try:
            brief = await self.brief(problem, [], seed)
            turn = await self.write(brief, derive_seed(seed, "skill"))
        except FAULTS as fault:
            return failure(name, problem.id, fault)
        attempt = await self.attempt(turn.action, name, problem, seed)
        return replace(self._scored(name, brief, turn, [attempt]), error=attempt.error)

    def _scored(self, name: str, brief: Brief, turn: Turn, attempts: list[Episode]) -> Episode:
        rewards = {"pass_rate": pass_rate(attempts) if turn.action else 0.0}
        if penalty := self.config.length_penalty:
            rewards["length"] = -penalty * len(turn.reply_ids) / self.max_reply_tokens
        info = {"executor_replies": [one.output for first in attempts[:1] for one in first.turns]}
        turn = replace(turn, reward_breakdown=rewards, info=info)
        success = bool(attempts and attempts[0].success)
        return Episode(name, brief.problem_id, (turn,), "terminated", success)


@dataclass(frozen=True)
class SkillSource:
    tutor: Tutor
    problems: Problems
    group_size: int
    seed: int
    prefix: str

    async def group(self, index: int) -> Group:
        name, task = f"{self.prefix}{index}", self.tutor.runner.host.name
        for turn in range(_PROBLEMS_TRIED):
            problem = self.problems.training(index, f"rl{turn or ''}")
            seed, bare = derive_seed(self.seed, "rl", index, turn), []
            try:
                if self.tutor.config.reflexion:
                    bare = await self.tutor.attempts(None, problem, derive_seed(seed, "bare"))
                brief = await self.tutor.brief(problem, bare, seed)
            except FAULTS as fault:
                return Group(name, task, (failure(f"{name}-0", problem.id, fault),))
            if brief.privileged or not bare:
                episodes = await self.tutor.episodes(name, brief, seed, self.group_size)
                return Group(name, task, tuple(episodes))
        return Group(name, task, ())


@dataclass(frozen=True)
class SkillDemonstrations:
    """They teach the format: the hint is the first answer of the environment's teacher."""

    played: EnvironmentSource
    chat: Chat
    style: str

    async def group(self, index: int) -> Group:
        played = self.played
        [episode] = (group := await played.group(index)).episodes
        if episode.failed:
            return group
        opening = await played.runner.opening(played.problems.training(index, played.stream))
        prompt, first = self.chat.opening(instructions(self.style), opening.text), episode.turns[0]
        text = f"<skills><answer>{first.action}</answer></skills>" if first.action else first.output
        turn = Turn(
            prompt.text, text, prompt.ids, self.chat.written_reply(text).ids, action=first.action
        )
        return replace(group, episodes=(replace(episode, turns=(turn,)),))


def failure(name: str, problem_id: str, fault: Exception) -> Episode:
    end: EndReason = "context_full" if isinstance(fault, ContextFullError) else "env_error"
    return Episode(name, problem_id, (), end, error=str(fault))


async def _ask(model: AgentFactory, system_prompt: str, text: str, seed: int) -> Turn:
    turn = await model(None, system_prompt, seed).reply(text)
    assert turn is not None  # Only baselines give up.
    return turn
