"""The buffer as a checkpoint holds it."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from agent_trainer.store.checkpoints import damaged
from agent_trainer.trajectory import Episode, Group, episodes_of

BUFFER_FILE = "buffer.json"
_BANK_VERSION = 1


@dataclass(frozen=True)
class Job:
    """One problem on its way through the buffer."""

    index: int  # Its place in the task's stream of problems.
    regenerations: int = 0
    # How many earlier groups in its slot were replaced for having no reward variance.
    replacements: int = 0
    version: int = 0  # The weight version that it started under. None of its tokens is older.
    group: Group | None = None
    recovered: bool = False  # Whether it was restored from an outside task's journal.

    @property
    def priority(self) -> tuple[bool, int, int]:
        """The sort key for serving: recovered groups first, and then the stalest."""
        return not self.recovered, self.version, self.index

    @property
    def episodes(self) -> tuple[Episode, ...]:
        return self.group.episodes if self.group else ()

    @property
    def failed(self) -> bool:
        return any(episode.failed for episode in episodes_of(self.groups))

    @property
    def groups(self) -> list[Group]:
        return [replace(self.group, followers=()), *self.group.followers] if self.group else []


@dataclass(frozen=True)
class SupplyState:
    next_index: int = 0
    unfinished: tuple[Job, ...] = ()
    finished: tuple[Job, ...] = ()
    replaced: tuple[Job, ...] = ()  # Groups with no reward variance. The next batch records them.
    counts: dict[str, int] = field(default_factory=dict)  # Since the last batch.
    bank: tuple[dict[str, Any], ...] = ()  # The problems that its source has made.
    source: dict[str, Any] = field(default_factory=dict)  # From the source's `state_dict`.
    arrivals: int = 0  # How many records of an outside task's journal this state covers.
    # Receipts of an outside task's latest requests, oldest first.
    receipts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class BufferState:
    supplies: dict[str, SupplyState] = field(default_factory=dict)
    credit: dict[str, float] = field(default_factory=dict)

    def for_fork(self, tasks: set[str]) -> "BufferState":
        """The state for a forked run, which samples the held problems again with its settings."""
        supplies = {
            task: SupplyState(
                own.next_index,
                tuple(replace(job, group=None) for job in own.finished + own.unfinished),
                bank=own.bank,
                source=own.source,
            )
            for task, own in self.supplies.items()
        }
        return BufferState(supplies, self.credit if tasks == self.credit.keys() else {})

    def bank_lines(self) -> list[str]:
        tasks = (task for supply in self.supplies.values() for task in supply.bank)
        return [json.dumps({**task, "format_version": _BANK_VERSION}) + "\n" for task in tasks]

    def as_json(self) -> str:
        return json.dumps(self, default=vars) + "\n"  # Unlike asdict, this copies no token.

    def write(self, checkpoint: Path) -> None:
        (checkpoint / BUFFER_FILE).write_text(self.as_json())

    @classmethod
    def read(cls, checkpoint: Path) -> "BufferState":
        try:
            return TypeAdapter(cls).validate_python(
                json.loads((checkpoint / BUFFER_FILE).read_bytes())
            )
        except (OSError, ValueError) as error:
            raise damaged(checkpoint, error) from error
