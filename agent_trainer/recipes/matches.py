"""Games of several players: self-play or a fixed opponent, and results for each seat."""

import itertools
import logging
import re
from collections.abc import Mapping
from dataclasses import replace

from agent_trainer import (
    Branch,
    Episode,
    Group,
    Opponent,
    Player,
    Problem,
    Source,
    UserError,
    derive_seed,
)

_RESULTS = ("win", "draw", "loss", "unfinished")

_log = logging.getLogger(__name__)


class Matches(Source):
    """Rotates the model through the seats against an opponent. One-player games run as usual."""

    _opponent: Opponent | None = None
    _pairings: tuple[tuple[Opponent, str], ...] = ()  # For evaluation: (opponent, model's seat).

    async def prepare(self) -> None:
        task, config = self.task, self.task.config
        if not task.players:
            return
        if task.limits.opponent:
            self._opponent = await task.open_opponent(task.limits.opponent)
        if config.mode == "eval" or config.run.eval_every:
            opponents = [await task.open_opponent(name) for name in self._evaluation_opponents()]
            self._pairings = tuple(itertools.product(opponents, task.players))

    async def group(self, index: int) -> Group:
        task, name = self.task, f"{self.task.prefix}{index}"
        if self._opponent is None:
            return await super().group(index)
        seeds = {
            f"{name}-{n}": derive_seed(task.seed, "rl", index, n)
            for n in range(task.limits.episodes_per_group)
        }
        seat = task.players[index % len(task.players)]
        episodes = await self._against(self._opponent, seat, task.problems.training(index), seeds)
        return Group(name, task.name, tuple(episodes))

    async def evaluate(self, name: str, problem: Problem, seed: int) -> Episode:
        if not self._pairings:
            return await super().evaluate(name, problem, seed)
        return await self._evaluate(name, problem, seed, agent=None)

    async def replay(
        self, problem: Problem, seeds: Mapping[str, int], branch: Branch
    ) -> list[Episode]:
        if not (seated := branch.episode.opponents):
            return await super().replay(problem, seeds, branch)
        [seat] = set(self.task.players) - seated.keys()
        opened = filter(None, [self._opponent, *(opponent for opponent, _ in self._pairings)])
        if not (named := [opponent for opponent in opened if opponent.name in seated.values()]):
            raise UserError(f"this run no longer has the opponent {min(seated.values())}")
        return await self._against(named[0], seat, problem, seeds, branch=branch)

    def baselines(self) -> Mapping[str, Player]:
        """A random player takes the model's seats, against the same opponents."""

        async def chance(name: str, problem: Problem, seed: int) -> Episode:
            return await self._evaluate(name, problem, seed, agent="random")

        return {"random": chance} if self._pairings and self.task.can("legal_actions") else {}

    def _evaluation_opponents(self) -> list[str]:
        task = self.task
        if task.limits.eval_opponents:
            return task.limits.eval_opponents
        if task.can("legal_actions"):
            return ["random"]
        if fixed := task.limits.opponent:
            return [fixed]
        if task.config.model.path and task.config.trains:
            return [task.config.model.path]
        _log.warning(
            "%s lists no legal moves, so it is evaluated by self-play, which shows no progress: "
            "name a function or a model as rollout.eval_opponents",
            task.name,
        )
        return []

    async def _evaluate(self, name: str, problem: Problem, seed: int, agent: str | None) -> Episode:
        opponent, seat = self._pairings[problem.seed % len(self._pairings)]
        [episode] = await self._against(opponent, seat, problem, {name: seed}, True, agent)
        return episode

    async def _against(
        self,
        opponent: Opponent,
        seat: str,
        problem: Problem,
        seeds: Mapping[str, int],
        evaluation: bool = False,
        agent: str | None = None,
        branch: Branch | None = None,
    ) -> list[Episode]:
        others = {name: opponent for name in self.task.players if name != seat}
        episodes = await self.task.play(
            problem, seeds, evaluation=evaluation, opponents=others, agent=agent, branch=branch
        )
        section = "vs_{}/{}".format(re.sub(r"\W+", "_", opponent.name).strip("_"), seat)
        return [one if one.failed else _with_result(one, seat, section) for one in episodes]


def _with_result(episode: Episode, seat: str, section: str) -> Episode:
    is_over = episode.end_reason in ("terminated", "truncated")
    result = _result(episode.last_info["player_returns"], seat) if is_over else "unfinished"
    shares = {f"{section}/{name}": float(name == result) for name in _RESULTS}
    if result == "draw" and episode.turns:
        *turns, last = episode.turns
        last = replace(last, failure_cause=last.failure_cause or "draw")
        episode = replace(episode, turns=(*turns, last))
    return replace(episode, success=result == "win", metrics={**episode.metrics, **shares})


def _result(returns: Mapping[str, float], seat: str) -> str:
    """A seat's win, draw or loss. All seats with the best return win, as a team does.

    If all returns are equal, 1 or more is a win, -1 or less a loss, and anything between a draw.
    """
    own = returns[seat]
    if len(set(returns.values())) > 1:
        return "win" if own == max(returns.values()) else "loss"
    if abs(own) < 1:
        return "draw"
    return "win" if own > 0 else "loss"
