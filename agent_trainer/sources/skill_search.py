"""Rejection sampling of skills, for `mode=collect`. A group's notes say what came of it."""

from dataclasses import dataclass, replace
from typing import Any

from agent_trainer.concurrency import together
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.problems import Problems
from agent_trainer.sources.skill import FAULTS, Brief, Tutor, failure, instructions
from agent_trainer.trajectory import Episode, Group, pass_rate


@dataclass(frozen=True)
class SkillSearch:
    tutor: Tutor
    problems: Problems
    candidates: int
    seed: int
    prefix: str

    async def group(self, index: int) -> Group:
        empty = Group(f"{self.prefix}{index}", self.tutor.runner.host.name, ())
        problem, seed = self.problems.training(index), derive_seed(self.seed, "rl", index)
        try:
            bare = await self.tutor.attempts(None, problem, derive_seed(seed, "bare"))
            brief, notes = await self.tutor.brief(problem, bare, seed), {"bare": pass_rate(bare)}
            if notes["bare"] == 1:
                return replace(empty, notes={**notes, "outcome": "solved_bare"})
            episodes = await self.tutor.episodes(empty.id, brief, seed, self.candidates)
            verdict = await self._choose(brief, episodes, notes["bare"], derive_seed(seed, "fresh"))
        except FAULTS as fault:
            return replace(empty, episodes=(failure(f"{empty.id}-0", problem.id, fault),))
        candidates = [
            {"index": n, "skill": one.turns[0].action, "pass_rate": _rate(one)}
            for n, one in enumerate(episodes)
            if not one.failed
        ]
        return replace(
            empty, episodes=tuple(episodes), notes={**notes, **verdict, "candidates": candidates}
        )

    async def _choose(
        self, brief: Brief, episodes: list[Episode], bare: float, seed: int
    ) -> dict[str, Any]:
        """The best of several is flattered by luck, so its gain is measured again."""
        config = self.tutor.config
        written = [one for one in episodes if not one.failed and one.turns[0].action]
        fitting = [one for one in written if len(str(one.turns[0].action)) <= config.max_characters]
        if not fitting:
            return {"outcome": "too_long" if written else "no_skill"}
        best = max(fitting, key=lambda one: (_rate(one), -len(one.turns[0].output)))
        [turn], least = best.turns, config.min_gain - 1e-9
        if _rate(best) - bare < least:
            return {"outcome": "no_gain"}
        hinted, plain = await together(
            self.tutor.attempts(hint, brief.problem, seed) for hint in (turn.action, None)
        )
        if (gain := pass_rate(hinted) - pass_rate(plain)) < least:
            return {"outcome": "gain_not_repeated", "gain": gain}
        texts = (instructions(config.style), brief.plain, turn.output)
        roles = zip(("system", "user", "assistant"), texts, strict=True)
        messages = [{"role": role, "content": text} for role, text in roles]
        return {
            "outcome": "kept",
            "gain": gain,
            "winner": {"skill": turn.action, "messages": messages},
        }


def _rate(episode: Episode) -> float:
    return episode.turns[0].reward_breakdown["pass_rate"]
