"""The policy writes a hint for a frozen executor's rollouts. Only the hint is trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from agent_trainer import (
    Episode,
    HookError,
    LimitReached,
    Model,
    Problem,
    Task,
    Turn,
    UserError,
    derive_seed,
    pass_rate,
    together,
)
from agent_trainer.recipes.skill.settings import Settings
from envs import prompts

_MAX_SHOWN_CHARACTERS = 2000  # How much of a failed attempt is shown.
_DIAGNOSE = "You see a problem and a failed attempt. Say briefly what went wrong, not the answer."


class AttemptsFailed(Exception):
    """Every attempt of the executor ended in an error, which says nothing about the hint."""


FAULTS = (AttemptsFailed, HookError, LimitReached)


def instructions(style: str) -> str:
    try:
        return prompts.render(Path(__file__).parent / "prompts", style)
    except ValueError as error:
        raise UserError(str(error).replace("prompt must", "skill.style must")) from error


def parse_skill(reply: str, prompt: str = "") -> str | None:
    """The text of the last <skills> block after the thinking, or None if there is none."""
    if prompt.rstrip().endswith("<think>"):  # Some chat templates open the block.
        reply = f"<think>{reply}"
    rest = reply.rpartition("</think>")[2]
    before, closed, _ = rest.partition("<think>")[0].rpartition("</skills>")
    _, found, skill = before.rpartition("<skills>")
    return (skill.partition("</skills>")[0].strip() or None) if closed and found else None


def _hinted(hint: str, repeats: bool, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Adds the hint after the observation, where small models heed it far more than before it."""
    users, text = [one for one in messages if one["role"] == "user"], f"\n\nHint: {hint}"
    for message in users if repeats else users[:1]:
        if isinstance(content := message["content"] or "", str):
            message["content"] = content + text
        else:
            message["content"] = [*content, {"type": "text", "text": text}]
    return messages


@dataclass(frozen=True)
class Brief:
    """What the policy is told about one problem."""

    problem: Problem
    problem_id: str
    plain: str
    privileged: str | None = None  # With a failed attempt, or the teacher's diagnosis of it.


@dataclass(frozen=True)
class Tutor:
    task: Task
    settings: Settings
    instructions: str
    executor: Model
    teacher: Model | None
    evaluation: bool = False

    @classmethod
    def of(cls, task: Task) -> "Tutor":
        settings: Settings = task.config.skill
        executor = task.add_frozen_model("skill.executor", settings.executor)
        teacher = (
            task.add_frozen_model("skill.teacher", settings.teacher)
            if settings.teacher.path
            else None
        )
        return cls(task, settings, instructions(settings.style), executor, teacher)

    def messages(self, text: str, system_prompt: str | None = None) -> list[dict[str, str]]:
        system = system_prompt or self.instructions
        return [{"role": "system", "content": system}, {"role": "user", "content": text}]

    async def attempt(self, hint: str | None, name: str, problem: Problem, seed: int) -> Episode:
        repeats = self.task.limits.history_turns is not None  # The first turn may leave the prompt.
        edit = partial(_hinted, hint, repeats) if hint else None
        [episode] = await self.task.play(
            problem, {name: seed}, evaluation=self.evaluation, model=self.executor, edit=edit
        )
        return episode

    async def attempts(self, hint: str | None, problem: Problem, seed: int) -> list[Episode]:
        """Runs the executor's attempts at a problem, and returns those that were judged."""
        distinct = self.settings.attempts if self.settings.executor.temperature else 1
        played = await together(
            self.attempt(hint, "", problem, derive_seed(seed, n)) for n in range(distinct)
        )
        if all(episode.failed for episode in played):
            raise AttemptsFailed(f"the executor's attempts failed: {played[0].error}")
        if not (judged := [episode for episode in played if episode.rated]):
            raise AttemptsFailed("the reward that decides success gave None for every attempt")
        return judged

    async def brief(self, problem: Problem, bare: Sequence[Episode], seed: int) -> Brief:
        opening = await self.task.opening(problem)
        plain = opening.text
        failed = next((episode for episode in bare if not episode.success), None)
        if failed is None or not self.settings.reflexion:
            return Brief(problem, opening.problem_id, plain)
        replies = "\n".join(turn.output for turn in failed.turns)[-_MAX_SHOWN_CHARACTERS:]
        shown = f"{plain}\n\nThis attempt failed:\n{replies}"
        if self.teacher:
            teacher = self.task.policy(derive_seed(seed, "teacher"), model=self.teacher)
            diagnosis = await teacher.chat(self.messages(shown, _DIAGNOSE))
            verdict = diagnosis["content"].rpartition("</think>")[2].strip()
            shown = f"{plain}\n\nAn attempt failed, for this reason:\n{verdict}"
        return Brief(problem, opening.problem_id, plain, shown)

    async def write(self, brief: Brief, seed: int) -> Turn:
        """Samples a hint. Under self-distillation, the policy reads only the plain prompt."""
        config, policy = self.task.config, self.task.policy(seed, evaluation=self.evaluation)
        distils = config.algo.surrogate == "opsd" and config.mode != "collect"
        await policy.chat(
            self.messages(brief.plain if distils else brief.privileged or brief.plain)
        )
        [turn] = policy.turns
        privileged = (
            policy.prompt_ids(self.messages(brief.privileged))
            if distils and brief.privileged
            else ()
        )
        return replace(
            turn, action=parse_skill(turn.output, turn.prompt), privileged_ids=privileged
        )

    async def episodes(self, name: str, brief: Brief, seed: int) -> list[Episode]:
        """Samples and scores a group of hints, on equal executor seeds so luck cannot rank them."""

        async def one(n: int) -> Episode:
            try:
                turn = await self.write(brief, derive_seed(seed, n))
                played = (
                    await self.attempts(turn.action, brief.problem, seed) if turn.action else []
                )
            except FAULTS as fault:
                return failure(f"{name}-{n}", brief.problem_id, fault)
            return self._scored(f"{name}-{n}", brief, turn, played)

        return await together(map(one, range(self.task.limits.episodes_per_group)))

    async def evaluate(self, name: str, problem: Problem, seed: int) -> Episode:
        """Samples a hint and one attempt with it. If no hint was written, the attempt has none.

        The policy is shown no failed attempt, which would leak the verdict on a held-out problem.
        """
        try:
            brief = await self.brief(problem, [], seed)
            turn = await self.write(brief, derive_seed(seed, "skill"))
        except FAULTS as fault:
            return failure(name, problem.id, fault)
        attempt = await self.attempt(turn.action, name, problem, seed)
        return replace(self._scored(name, brief, turn, [attempt]), error=attempt.error)

    def _scored(self, name: str, brief: Brief, turn: Turn, attempts: list[Episode]) -> Episode:
        rewards = {}
        if all(attempt.rated for attempt in attempts):  # Only an evaluation keeps other attempts.
            rewards["pass_rate"] = pass_rate(attempts) if turn.action else 0.0
        if penalty := self.settings.length_penalty:
            rewards["length"] = -penalty * len(turn.reply_ids) / self.task.limits.max_reply_tokens
        info = {"executor_replies": [one.output for first in attempts[:1] for one in first.turns]}
        turn = replace(turn, reward_breakdown=rewards, info=info)
        episode = Episode(name, brief.problem_id, (turn,), "terminated", success=False)
        if not attempts:
            return episode
        first = attempts[0]
        return replace(
            episode,
            success=first.success,
            unjudged=first.unjudged,
            reset_seed=first.reset_seed,
            reset_options=first.reset_options,
        )


def failure(name: str, problem_id: str, fault: Exception) -> Episode:
    if isinstance(fault, LimitReached):
        return Episode(name, problem_id, (), fault.reason, error=str(fault))
    return Episode(name, problem_id, (), "env_error", error=str(fault))
