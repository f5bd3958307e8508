"""Which problems one shard of a collection samples, and which it skips."""

import asyncio
import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from agent_trainer.config.schema import CollectConfig
from agent_trainer.data.source import Source
from agent_trainer.errors import UserError
from agent_trainer.trajectory import Group
from agent_trainer.user_code.faults import HookError
from envs.files import read_text
from envs.tables import MAX_DATA_MIB


def shard_of(problem_id: str, shards: int) -> int:
    return zlib.crc32(problem_id.encode(errors="backslashreplace")) % shards


def read_ids(file: str | None) -> frozenset[str]:
    try:
        lines = read_text(Path(file).expanduser(), MAX_DATA_MIB).split("\n") if file else []
    except ValueError as error:
        raise UserError(f"collect.skip_ids: {error}") from error
    if any(line.startswith("{") for line in lines[:1]):
        raise UserError("collect.skip_ids takes one id a line: give a finished_ids.txt")
    return frozenset(filter(None, map(str.strip, lines)))


def id_line(problem_id: str) -> str:
    return " ".join(problem_id.split())


class Shard(Source):
    """Wraps a source for `mode=collect`, and gives an empty group for each problem that it skips.

    Every shard goes through all indices, so a problem has the same step, ids and seeds in any
    shard.
    """

    def __init__(self, source: Source, config: CollectConfig) -> None:
        super().__init__(source.task)
        self._source, self._config = source, config
        self._skipped = read_ids(config.skip_ids)
        self._once = source.skips_repeats and self.task.problems.count == math.inf
        self._first_places: dict[str, int] = {}
        self._names: list[str] = []
        self._lock = asyncio.Lock()

    async def group(self, index: int) -> Group:
        prefix = self.task.prefix
        nothing = Group(f"{prefix}{index}", self.task.name, ())
        if index >= self.task.problems.count:
            return nothing
        name = await (self._name_in_order(index) if self._once else self._name(index))
        if self._first_places.get(name, index) < index:
            return nothing
        mine = shard_of(name, self._config.shards) == self._config.shard
        if not mine or id_line(prefix + name) in self._skipped:
            return nothing
        group = await self._source.group(index)
        return replace(group, notes={"id": prefix + name, **group.notes})

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._source.load_state_dict(state)

    def _current_bank(self) -> dict[str, dict[str, Any]]:
        return self._source._current_bank()

    async def _name(self, index: int) -> str:
        problem = self.task.problems.training(index)
        try:
            return (await self.task.opening(problem)).problem_id
        except HookError:  # Its episodes will meet the same fault, and report it.
            return problem.id

    async def _name_in_order(self, index: int) -> str:
        """A problem's id. Ids are found in order, so no timing or restart changes which repeats."""
        async with self._lock:
            while (place := len(self._names)) <= index:
                self._names.append(name := await self._name(place))
                self._first_places.setdefault(name, place)
        return self._names[index]
