"""The buffer as a checkpoint holds it."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from agent_trainer.store.checkpoints import damaged
from agent_trainer.trajectory import Group

_FILE = "buffer.json"


@dataclass(frozen=True)
class Job:
    """One problem on its way through the buffer."""

    index: int  # Its place in the task's stream of problems.
    regenerations: int = 0
    replacements: int = 0  # Groups with no spread that came before it in its place.
    version: int = 0  # Of the weights that it started under. None of its tokens is older.
    group: Group | None = None

    @property
    def failed(self) -> bool:
        return bool(self.group and any(episode.failed for episode in self.group.episodes))


@dataclass(frozen=True)
class SupplyState:
    next_index: int = 0
    unfinished: tuple[Job, ...] = ()
    finished: tuple[Job, ...] = ()
    replaced: tuple[Job, ...] = ()  # With no spread. The next batch records them.
    counts: dict[str, int] = field(default_factory=dict)  # Since the last batch.


@dataclass(frozen=True)
class BufferState:
    supplies: dict[str, SupplyState] = field(default_factory=dict)
    credit: dict[str, float] = field(default_factory=dict)

    def for_fork(self, tasks: set[str]) -> "BufferState":
        """The same problems, to be played again, since the settings may have changed."""
        supplies = {
            task: SupplyState(
                own.next_index,
                tuple(replace(job, group=None) for job in own.finished + own.unfinished),
            )
            for task, own in self.supplies.items()
        }
        return BufferState(supplies, self.credit if tasks == self.credit.keys() else {})

    def write(self, checkpoint: Path) -> None:
        (checkpoint / _FILE).write_text(json.dumps(asdict(self)) + "\n")

    @classmethod
    def read(cls, checkpoint: Path) -> "BufferState":
        try:
            return TypeAdapter(cls).validate_python(json.loads((checkpoint / _FILE).read_bytes()))
        except (OSError, ValueError) as error:
            raise damaged(checkpoint, error) from error
