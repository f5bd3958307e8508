"""One model sets problems and solves them. A group of proposals brings its solvers' groups."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from agent_trainer.concurrency import together
from agent_trainer.rollout.episode import Player, Problem
from agent_trainer.schema import ChallengerConfig
from agent_trainer.seeds import derive_seed
from agent_trainer.sources.problems import Problems
from agent_trainer.trajectory import Episode, Group, pass_rate


def difficulty_reward(rate: float, config: ChallengerConfig) -> float:
    """A task that is never solved may be impossible, so it earns nothing."""
    distance = (rate - config.target_pass_rate) / config.tolerance
    return math.exp(-(distance**2) / 2) if rate else 0.0


@dataclass
class ChallengerSource:
    config: ChallengerConfig
    propose: Player
    solve: Player
    topics: Problems  # What the proposer's environment is reset with.
    attempts: int
    seed: int
    prefix: str
    bank: dict[str, dict[str, Any]] = field(default_factory=dict)
    _being_tried: set[str] = field(default_factory=set)

    async def group(self, index: int) -> Group:
        """A group that is played again, as after it expired, finds its own earlier tasks new."""
        name, own = f"{self.prefix}{index}", dict[str, dict[str, Any]]()
        for key in [k for k, task in self.bank.items() if task["proposal"].startswith(f"{name}-")]:
            del self.bank[key]
        try:
            results = await together(
                self._proposal(f"{name}-{n}", index, derive_seed(self.seed, "rl", index, n), own)
                for n in range(self.config.proposals_per_group)
            )
        finally:
            self._being_tried -= own.keys()
        self.bank.update({key: task for key, task in own.items() if task})
        proposals = tuple(proposal for proposal, _ in results)
        followers = tuple(solvers for _, solvers in results if solvers)
        return Group(name, f"{self.prefix}proposer", proposals, followers=followers)

    async def _proposal(
        self, name: str, index: int, seed: int, own: dict[str, dict[str, Any]]
    ) -> tuple[Episode, Group | None]:
        """Its attempts start at once, whatever the other proposals are doing."""
        proposal = await self.propose(name, self.topics.training(index), seed)
        task, rejection = proposal.last_info.get("task"), proposal.last_info.get("rejection")
        if proposal.failed:
            return proposal, None
        if task is None:
            return _judged(proposal, rejection or _unfinished(proposal), 0.0), None
        if (key := str(task["id"])) in self.bank or key in self._being_tried:
            return _judged(proposal, "duplicate", 0.0), None
        self._being_tried.add(key)
        own[key] = {}
        problem = Problem(key, seed % 2**31, {"split": "train", "problem": task})
        attempts = await together(
            self.solve(f"{name}-{n}", problem, derive_seed(seed, n)) for n in range(self.attempts)
        )
        solvers = Group(name, f"{self.prefix}solver", tuple(attempts), set_aside=True)
        if not solvers.completed:  # A judge that cannot run says nothing about the task.
            return replace(proposal, error=f"every attempt failed: {attempts[0].error}"), solvers
        rate = pass_rate(solvers.completed)
        low, high = self.config.pass_band
        outcome = "too_hard" if rate <= low else "too_easy" if rate >= high else "in_band"
        own[key] = {**task, "id": key, "pass_rate": rate, "proposal": name}
        proposal = _judged(proposal, outcome, difficulty_reward(rate, self.config))
        return proposal, replace(solvers, set_aside=outcome != "in_band")


def _unfinished(proposal: Episode) -> str:
    return "malformed" if proposal.turns[-1].action is None else "unfinished"


def _judged(proposal: Episode, outcome: str, reward: float) -> Episode:
    *turns, last = proposal.turns
    last = replace(last, reward_breakdown={**last.reward_breakdown, "difficulty": reward})
    return replace(proposal, turns=(*turns, last), outcome=outcome, success=outcome == "in_band")
