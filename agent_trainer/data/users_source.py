"""Wraps a user's source, to check what it returns and to name it in every error."""

import inspect
import json
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from agent_trainer.data.source import Player, Source
from agent_trainer.data.task import Task
from agent_trainer.errors import UserError
from agent_trainer.rollout.branch import Branch
from agent_trainer.rollout.problem import Problem
from agent_trainer.trajectory import Episode, Group, episodes_of
from agent_trainer.user_code.faults import finite, name_of, place_of, stopping_on_fault

_REMEMBERED_IDS = 2**16


class UsersSource(Source):
    def __init__(self, make: Any, task: Task) -> None:
        super().__init__(task)
        self._make = make
        with self._watched():
            self._inner = make(task)
        if not isinstance(self._inner, Source) or "bank" not in vars(self._inner):
            raise UserError(
                f"rollout.source={name_of(make)}{place_of(make)} must be a subclass of "
                "agent_trainer.Source, whose __init__ calls super().__init__(task)"
            )
        self._owners = OrderedDict[str, int]()  # The index that each id came from.
        for name in ("step_line", "baseline_labels", "skips_repeats"):
            setattr(self, name, getattr(self._inner, name))

    async def prepare(self) -> None:
        await self._awaited("prepare")

    async def group(self, index: int) -> Group:
        group = await self._awaited("group", index)
        if not isinstance(group, Group):
            raise self._fault("group", f"a {type(group).__name__}: it must return a Group")
        groups = [group, *group.followers]
        episodes = [self._checked("group", episode) for episode in episodes_of(groups)]
        names = [*(f"group {one.id}" for one in groups), *(f"episode {one.id}" for one in episodes)]
        seen: set[str] = set()
        for name in names:
            if name in seen or self._owners.setdefault(name, index) != index:
                raise self._fault("group", f"a second {name}: put the index into each id")
            seen.add(name)
        while len(self._owners) > _REMEMBERED_IDS:
            self._owners.popitem(last=False)
        return group

    async def demonstration(self, name: str, problem: Problem, seed: int) -> Episode:
        return self._checked(
            "demonstration", await self._awaited("demonstration", name, problem, seed)
        )

    async def evaluate(self, name: str, problem: Problem, seed: int) -> Episode:
        return self._checked("evaluate", await self._awaited("evaluate", name, problem, seed))

    async def replay(
        self, problem: Problem, seeds: Mapping[str, int], branch: Branch
    ) -> list[Episode]:
        episodes = await self._awaited("replay", problem, seeds, branch)
        with self._watched():
            return [self._checked("replay", episode) for episode in episodes]

    def baselines(self) -> Mapping[str, Player]:
        def watched(player: Player) -> Player:
            async def play(name: str, problem: Problem, seed: int) -> Episode:
                with self._watched():
                    return self._checked("baselines", await player(name, problem, seed))

            return play

        with self._watched():
            return {name: watched(player) for name, player in self._inner.baselines().items()}

    def metrics(self) -> Mapping[str, float | None]:
        with self._watched():
            given = dict(self._inner.metrics())
        try:
            return {str(name): None if v is None else finite(v) for name, v in given.items()}
        except ValueError as error:
            raise self._fault("metrics", str(error)) from error

    def state_dict(self) -> dict[str, Any]:
        with self._watched():
            state = dict(self._inner.state_dict())
        try:
            return json.loads(json.dumps(state))  # A copy, which later groups cannot change.
        except (TypeError, ValueError) as error:
            raise self._fault("state_dict", f"what JSON cannot hold ({error})") from error

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self._watched():
            self._inner.load_state_dict(state)

    def _current_bank(self) -> dict[str, dict[str, Any]]:
        return self._inner.bank

    async def _awaited(self, method: str, *args: Any) -> Any:
        with self._watched():
            result = getattr(self._inner, method)(*args)
            return await result if inspect.isawaitable(result) else result

    def _watched(self) -> AbstractContextManager[None]:
        return stopping_on_fault("source", self._make)

    def _checked(self, method: str, episode: Any) -> Episode:
        if not isinstance(episode, Episode):
            raise self._fault(method, f"a {type(episode).__name__} in place of an Episode")
        try:
            for turn in episode.turns:
                for reward in turn.reward_breakdown.values():
                    finite(reward)
        except ValueError as error:
            raise self._fault(method, f"the reward {error}") from error
        return episode

    def _fault(self, method: str, what: str) -> UserError:
        place = place_of(getattr(self._inner, method))
        return UserError(f"{method}() of the source {name_of(self._make)}{place} returned {what}")
