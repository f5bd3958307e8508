"""Which problems one collection takes. A shard goes through all, and passes over the others'."""

import zlib
from dataclasses import dataclass, replace
from pathlib import Path

from agent_trainer.errors import UserError
from agent_trainer.rollout.env_host import EnvError
from agent_trainer.rollout.episode import EpisodeRunner
from agent_trainer.schema import CollectConfig
from agent_trainer.sources.problems import Problems
from agent_trainer.sources.supply import Source
from agent_trainer.trajectory import Group
from envs.tables import read_text


def shard_of(problem_id: str, shards: int) -> int:
    return zlib.crc32(problem_id.encode(errors="backslashreplace")) % shards


def read_ids(file: str | None) -> frozenset[str]:
    try:
        lines = read_text(Path(file).expanduser()).split("\n") if file else []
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

    async def group(self, index: int) -> Group:
        nothing = Group(f"{self.prefix}{index}", self.runner.host.name, ())
        if index >= self.problems.count:
            return nothing
        problem = self.problems.training(index)
        try:
            name = (await self.runner.opening(problem)).problem_id
        except EnvError:  # Its episodes will meet the same fault, and report it.
            name = problem.id
        mine = shard_of(name, self.config.shards) == self.config.shard
        if not mine or id_line(self.prefix + name) in self.skipped:
            return nothing
        group = await self.source.group(index)
        return replace(group, notes={"id": self.prefix + name, **group.notes})
