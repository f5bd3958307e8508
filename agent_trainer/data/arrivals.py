"""The journal of an outside task: the episodes that the gateway acknowledged, in order.

A checkpoint holds the buffer and the number of arrivals that it had seen. After a restart, later
arrivals are read from here, including any that had trained weights which the restart lost.
"""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter

from agent_trainer.data.state import BufferState, Job
from agent_trainer.store.appender import Appender, damaged_record, read_records
from agent_trainer.store.run_folder import JOURNAL_FOLDER
from agent_trainer.store.trajectories import parent_of
from agent_trainer.trajectory import Episode

_EPISODE = TypeAdapter(Episode)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrival:
    number: int  # From 1.
    job: Job  # Its group has only the episodes that came this time.
    receipts: dict[str, Any]  # They identify a request that is sent a second time.


_ARRIVAL = TypeAdapter(Arrival)


class Arrivals:
    """Reads and appends to one task's journal. Each file is named after its first arrival."""

    def __init__(self, run: Path, task: str, appender: Appender) -> None:
        self._folder, self._appender = _folder(run, task), appender
        self._file: Path | None = None
        self.count = 0

    def after(self, seen: int) -> Iterator[Arrival]:
        """Yields the arrivals after the first `seen`. Read them all before adding any."""
        self.count = seen
        for place, record in (one for file in _files(self._folder) for one in read_records(file)):
            try:
                if record["number"] <= self.count:
                    continue
                group = record["job"]["group"]
                group["episodes"] = list(map(expanded, group["episodes"]))
                arrival = _ARRIVAL.validate_python(record)
            except (ValueError, LookupError, TypeError) as error:
                raise damaged_record(place) from error
            if missing := arrival.number - self.count - 1:
                _log.warning("%d record(s) before %s are gone, and are not trained", missing, place)
            self.count = arrival.number
            yield arrival

    def add(self, job: Job, receipts: dict[str, Any]) -> None:
        """Appends an arrival. It is on the disk once the appender has `synced`."""
        assert job.group is not None
        self.count += 1
        self._file = self._file or self._folder / f"{self.count}.jsonl"
        group = vars(job.group) | {"episodes": list(map(compacted, job.group.episodes))}
        record = {"number": self.count, "job": vars(job) | {"group": group}, "receipts": receipts}
        self._appender.append(self._file, record)

    def start_new_file(self) -> None:
        self._file = None


def forget_arrivals(run: Path, state: BufferState) -> None:
    """Removes the journal files that a saved `state` fully covers, except each task's newest."""
    for task, supply in state.supplies.items():
        for file, following in itertools.pairwise(_files(_folder(run, task))):
            if int(following.stem) <= supply.arrivals + 1:
                file.unlink()


def compacted(episode: Episode) -> dict[str, Any]:
    """An episode as JSON data. A turn that extends an earlier one stores only what it adds."""
    turns = []
    for index, turn in enumerate(episode.turns):
        parent, characters, ids = parent_of(turn, episode.turns[:index])
        new = {"prompt": turn.prompt[characters:], "prompt_ids": turn.prompt_ids[ids:]}
        turns.append(vars(turn) | new | {"parent": parent})
    return vars(episode) | {"turns": turns}


def expanded(stored: dict[str, Any]) -> Episode:
    """The reverse of `compacted`."""
    episode = _EPISODE.validate_python(stored)
    turns = list(episode.turns)
    for index, turn in enumerate(turns):
        if (number := stored["turns"][index]["parent"]) is not None:
            parent = turns[number]
            turns[index] = replace(
                turn,
                prompt=parent.prompt + parent.output + turn.prompt,
                prompt_ids=parent.prompt_ids + parent.reply_ids + turn.prompt_ids,
            )
    return replace(episode, turns=tuple(turns))


def _folder(run: Path, task: str) -> Path:
    return run / JOURNAL_FOLDER / f"task-{quote(task, safe='')}"


def _files(folder: Path) -> list[Path]:
    files = (file for file in folder.glob("*.jsonl") if file.stem.isdecimal())
    return sorted(files, key=lambda file: int(file.stem))
