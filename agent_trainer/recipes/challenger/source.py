"""One model sets problems and solves them. The solvers' groups are the proposals' `followers`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_trainer import (
    Branch,
    Episode,
    Group,
    Problem,
    Source,
    UserError,
    derive_seed,
    pass_rate,
    together,
)
from agent_trainer.recipes.challenger.settings import Settings
from envs import CHALLENGES

# A proposal earns the difficulty reward or nothing, so it has no penalties.
_PROPOSER_LIMITS: dict[str, Any] = {
    "history_turns": None,
    "reply_format": "answer",
    "require_think": False,
    "format_penalty": 0.0,
    "short_think_penalty": 0.0,
}


def difficulty_reward(rate: float, config: Settings) -> float:
    """A Gaussian around the target pass rate. A never-solved task may be impossible, so earns 0."""
    distance = (rate - config.target_pass_rate) / config.tolerance
    return math.exp(-(distance**2) / 2) if rate else 0.0


class Challenger(Source):
    step_line = {  # noqa: RUF012
        "proposals in band": "train/proposer/success",
        "solver": "train/solver/success",
    }

    async def prepare(self) -> None:
        self._settings: Settings = self.task.config.challenger
        self._being_tried: set[str] = set()
        if self.task.config.mode == "eval":  # Only the solver is evaluated.
            return
        kind, solver = self._settings.kind, self.task.settings.env_args
        if kind not in CHALLENGES and ":" not in kind:
            raise UserError(
                f"challenger.kind must be {', '.join(CHALLENGES)} or path/to/file.py:Class"
            )
        proposer_id, solver_id = CHALLENGES.get(kind, (kind, solver.id))
        is_built_in = solver.id.startswith("agent_trainer/")  # A user's own may fit any kind.
        if solver.dataset or (is_built_in and solver.id != solver_id):
            raise UserError(
                f"challenger.kind={kind} proposes problems that {solver.name} cannot play: "
                f"use env={kind}"
            )
        self._proposer = await self.task.open_variant(
            "proposer", proposer_id, max_turns=self._settings.max_turns, **_PROPOSER_LIMITS
        )

    async def group(self, index: int) -> Group:
        """Samples a group of proposals, and the solver's attempts at each valid one.

        If the group is sampled again, as after it expired, its earlier tasks leave the bank first,
        so that they do not count as duplicates.
        """
        name, own = f"{self.task.prefix}{index}", dict[str, dict[str, Any]]()
        for key in [k for k, task in self.bank.items() if task["proposal"].startswith(f"{name}-")]:
            del self.bank[key]
        try:
            results = await together(
                self._proposal(
                    f"{name}-{n}", index, derive_seed(self.task.seed, "rl", index, n), own
                )
                for n in range(self._settings.proposals_per_group)
            )
        finally:
            self._being_tried -= own.keys()
        self.bank.update({key: task for key, task in own.items() if task})
        proposals = tuple(proposal for proposal, _ in results)
        followers = tuple(solvers for _, solvers in results if solvers)
        return Group(name, f"{self.task.prefix}proposer", proposals, followers=followers)

    async def replay(
        self, problem: Problem, seeds: Mapping[str, int], branch: Branch
    ) -> list[Episode]:
        if branch.episode.outcome:
            raise UserError("a proposal cannot be replayed: choose one of the solver's episodes")
        return await super().replay(problem, seeds, branch)

    async def _proposal(
        self, name: str, index: int, seed: int, own: dict[str, dict[str, Any]]
    ) -> tuple[Episode, Group | None]:
        """Samples a proposal and then the attempts at it, without waiting for other proposals."""
        [proposal] = await self._proposer.play(
            self._proposer.problems.training(index), {name: seed}
        )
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
        count = self.task.limits.episodes_per_group
        attempts = await self.task.play(
            problem, {f"{name}-{n}": derive_seed(seed, n) for n in range(count)}
        )
        solvers = Group(name, f"{self.task.prefix}solver", tuple(attempts), set_aside=True)
        if not solvers.completed:  # A judge that cannot run says nothing about the task.
            return replace(proposal, error=f"every attempt failed: {attempts[0].error}"), solvers
        rate = pass_rate(solvers.completed)
        low, high = self._settings.pass_band
        outcome = "too_hard" if rate <= low else "too_easy" if rate >= high else "in_band"
        own[key] = {**task, "id": key, "pass_rate": rate, "proposal": name}
        proposal = _judged(proposal, outcome, difficulty_reward(rate, self._settings))
        return proposal, replace(solvers, set_aside=outcome != "in_band")


def _unfinished(proposal: Episode) -> str:
    return "malformed" if proposal.turns[-1].action is None else "unfinished"


def _judged(proposal: Episode, outcome: str, reward: float) -> Episode:
    *turns, last = proposal.turns
    last = replace(last, reward_breakdown={**last.reward_breakdown, "difficulty": reward})
    return replace(proposal, turns=(*turns, last), outcome=outcome, success=outcome == "in_band")
