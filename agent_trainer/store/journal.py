"""The finished episodes of an evaluation, so that one that was stopped can go on."""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from agent_trainer.errors import UserError
from agent_trainer.store.atomic import explaining
from agent_trainer.trajectory import Episode

_EPISODE = TypeAdapter(Episode)


class Journal:
    """A file of one episode a line. The run folder's `config.yaml` gives the format's version."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.episodes: dict[str, Episode] = {}
        with path.open("a+b") as file:
            file.seek(0)
            whole = 0
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):  # Cut short by a kill, so the episode runs again.
                    break
                whole += len(line)
                if line.strip():
                    episode = self._parse(line, number)
                    self.episodes[episode.id] = episode
            file.truncate(whole)

    def add(self, episode: Episode) -> None:
        with explaining(self._path), self._path.open("a") as file:
            file.write(json.dumps(asdict(episode)) + "\n")

    def _parse(self, line: bytes, number: int) -> Episode:
        try:
            return _EPISODE.validate_python(json.loads(line))
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{self._path}, line {number} is not an episode: remove it, and it is played again"
            ) from error
