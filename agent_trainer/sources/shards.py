"""Which problems one collection takes. A shard goes through all, and passes over the others'."""

import asyncio
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_trainer.errors import UserError
from agent_trainer.rollout.env_host import EnvError
from agent_trainer.rollout.episode import EpisodeRunner
from agent_trainer.schema import CollectConfig
from agent_trainer.sources.problems import Problems
from agent_trainer.sources.supply import Source
from agent_trainer.trajectory import Group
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


@dataclass(frozen=True)
class Shard:
    """So a problem has the same step, ids and seeds in whichever shard it falls."""

    source: Source
    config: CollectConfig
    skipped: frozenset[str]
    runner: EpisodeRunner
    problems: Problems
    prefix: str
    once: bool  # Whether a problem that a generator makes again is passed over.
    _first_places: dict[str, int] = field(default_factory=dict)
    _names: list[str] = field(default_factory=list)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def group(self, index: int) -> Group:
        nothing = Group(f"{self.prefix}{index}", self.runner.host.name, ())
        if index >= self.problems.count:
            return nothing
        name = await (self._name_in_order(index) if self.once else self._name(index))
        if self._first_places.get(name, index) < index:
            return nothing
        mine = shard_of(name, self.config.shards) == self.config.shard
        if not mine or id_line(self.prefix + name) in self.skipped:
            return nothing
        group = await self.source.group(index)
        return replace(group, notes={"id": self.prefix + name, **group.notes})

    async def _name(self, index: int) -> str:
        problem = self.problems.training(index)
        try:
            return (await self.runner.opening(problem)).problem_id
        except EnvError:  # Its episodes will meet the same fault, and report it.
            return problem.id

    async def _name_in_order(self, index: int) -> str:
        """From the first problem on, so that no timing or restart changes which is a repeat."""
        async with self._lock:
            while (place := len(self._names)) <= index:
                self._names.append(name := await self._name(place))
                self._first_places.setdefault(name, place)
        return self._names[index]
