"""The policy learns to write hints, or in `mode=collect` its best hints are kept."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from agent_trainer import Branch, Episode, Group, Player, Problem, Source, UserError, derive_seed
from agent_trainer.recipes.skill.search import search
from agent_trainer.recipes.skill.tutor import FAULTS, Tutor, failure

_PROBLEMS_TRIED = 8  # With reflexion, the draws to find a problem that fails without a hint.


class Skills(Source):
    baseline_labels = {"bare": "the bare executor", "placebo": "a placebo hint"}  # noqa: RUF012
    skips_repeats = True

    async def prepare(self) -> None:
        self._tutor = Tutor.of(self.task)
        self._examiner = replace(self._tutor, evaluation=True)

    async def replay(
        self, problem: Problem, seeds: Mapping[str, int], branch: Branch
    ) -> list[Episode]:
        raise UserError("a skill model's episode is one hint, so it has no turns to replay")

    async def group(self, index: int) -> Group:
        task, tutor, name = self.task, self._tutor, f"{self.task.prefix}{index}"
        if task.config.mode == "collect":
            return await search(tutor, index)
        for turn in range(_PROBLEMS_TRIED):
            problem = task.problems.training(index, f"rl{turn or ''}")
            seed, bare = derive_seed(task.seed, "rl", index, turn), []
            try:
                if tutor.settings.reflexion:
                    bare = await tutor.attempts(None, problem, derive_seed(seed, "bare"))
                brief = await tutor.brief(problem, bare, seed)
            except FAULTS as fault:
                return Group(name, task.name, (failure(f"{name}-0", problem.id, fault),))
            if brief.privileged or not bare:
                return Group(name, task.name, tuple(await tutor.episodes(name, brief, seed)))
        return Group(name, task.name, ())

    async def demonstration(self, name: str, problem: Problem, seed: int) -> Episode:
        """A format example, whose hint is the first action of the environment's teacher."""
        episode = await super().demonstration(name, problem, seed)
        if episode.failed:
            return episode
        first, policy = episode.turns[0], self.task.policy(seed)
        text = f"<skills><answer>{first.action}</answer></skills>" if first.action else first.output
        policy.write(self._tutor.messages((await self.task.opening(problem)).text), text)
        policy.annotate(action=first.action)
        return replace(episode, turns=tuple(policy.turns))

    async def evaluate(self, name: str, problem: Problem, seed: int) -> Episode:
        return await self._examiner.evaluate(name, problem, seed)

    def baselines(self) -> Mapping[str, Player]:
        attempt, placebo = self._examiner.attempt, self._examiner.settings.placebo
        return {"bare": partial(attempt, None), "placebo": partial(attempt, placebo)}
