"""Samples a group as usual, and then samples branches from chosen turns of its episodes."""

import random
from dataclasses import replace

from agent_trainer import Branch, Episode, Group, Problem, Source, Task, derive_seed, together
from agent_trainer.recipes.forked_rollouts.settings import Settings


class Forking(Source):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._settings: Settings = task.config.forked_rollouts

    async def group(self, index: int) -> Group:
        group, problem = await super().group(index), self.task.problems.training(index)
        episodes, newest = list(group.episodes), group.completed
        for _ in range(self._settings.levels):
            forks = await together(
                self._fork(problem, parent, turn)
                for parent in newest
                if not parent.failed
                for turn in self._fork_turns(parent)
            )
            episodes += (newest := [branch for fork in forks for branch in fork])
        return replace(group, episodes=tuple(episodes))

    async def _fork(self, problem: Problem, parent: Episode, turn: int) -> list[Episode]:
        names = (f"{parent.id}.t{turn}b{n}" for n in range(self._settings.branches))
        seeds = {name: derive_seed(self.task.seed, "branch", name) for name in names}
        return await self.task.play(problem, seeds, branch=Branch(parent, turn))

    def _fork_turns(self, episode: Episode) -> list[int]:
        settings = self._settings
        allowed = range(episode.shared_turns + 1, settings.last_turn + 1)
        if settings.rule == "lost" and episode.success:
            return []
        if settings.rule == "surprise":
            played = (turn for turn in allowed if turn < len(episode.turns))
            by_logprob = sorted(played, key=lambda turn: sum(episode.turns[turn].logprobs or ()))
            return by_logprob[: settings.points]
        # The draw ignores the episode's length, which would leak something of the outcome.
        rng = random.Random(derive_seed(self.task.seed, "fork turns", episode.id))
        drawn = rng.sample(allowed, min(settings.points, len(allowed)))
        return [turn for turn in drawn if turn < len(episode.turns)]
