"""Holds the evaluation episodes that clients have ended, until the run records them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from agent_trainer.data.arrivals import compacted, expanded
from agent_trainer.store.appender import Appender, damaged_record, read_records
from agent_trainer.store.run_folder import EVALUATION_JOURNAL
from agent_trainer.trajectory import Episode, Group

_STEPS_KEPT = 4  # Recent steps stay in memory, so that late episodes can join their evaluation.


class Evaluations:
    """Evaluation episodes by step. Each step also has a journal file, which a restart reads."""

    def __init__(self, run: Path, appender: Appender) -> None:
        self._folder, self._appender = run / EVALUATION_JOURNAL, appender
        self._episodes: dict[int, list[tuple[str, Episode]]] = defaultdict(list)  # By step.
        self._new: set[int] = set()

    def count(self, step: int) -> int:
        return len(self._episodes.get(step, ()))

    def is_closed(self, step: int) -> bool:
        """Whether `take` may have forgotten the step, so that a late episode would stand alone."""
        return len(self._episodes) >= _STEPS_KEPT and step < min(self._episodes)

    def add(self, step: int, task: str, episode: Episode, uuid: str, client: str) -> None:
        record = {"task": task, "uuid": uuid, "client": client, "episode": compacted(episode)}
        self._appender.append(self._file(step), record)
        self._note(step, task, episode)

    def recover(self) -> Iterator[tuple[str, str]]:
        """Reads the journal, and gives each episode's uuid and client."""
        names = (file.stem for file in self._folder.glob("*.jsonl"))
        for step in sorted(map(int, filter(str.isdecimal, names))):
            for place, record in read_records(self._file(step)):
                try:
                    self._note(step, record["task"], expanded(record["episode"]))
                    yield record["uuid"], record["client"]
                except (ValueError, LookupError, TypeError) as error:
                    raise damaged_record(place) from error

    def take(self) -> dict[int, list[Group]]:
        """For each step with new episodes, returns all of its groups. Forgets older steps."""
        news, self._new = self._new, set()
        for step in set(list(self._episodes)[:-_STEPS_KEPT]) - news:
            del self._episodes[step]
            self._file(step).unlink(missing_ok=True)
        return {step: self._groups(step) for step in sorted(news)}

    def _groups(self, step: int) -> list[Group]:
        by_problem = defaultdict(list)
        for task, episode in self._episodes[step]:
            by_problem[task, episode.problem_id].append(episode)
        return [
            Group(f"{task}/eval{step}-{n}", task, tuple(episodes))
            for n, ((task, _), episodes) in enumerate(by_problem.items())
        ]

    def _note(self, step: int, task: str, episode: Episode) -> None:
        self._episodes[step].append((task, episode))
        self._new.add(step)

    def _file(self, step: int) -> Path:
        return self._folder / f"{step}.jsonl"
