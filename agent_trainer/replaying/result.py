"""What a replay found."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from analysis.replays import FORMAT_VERSION, read_replay


@dataclass(frozen=True)
class Chance:
    """How the continuations from one point of an episode went.

    `success` is the share that won, and `low` and `high` are its exact 95% interval. All three are
    None for a task that reports no success. `score` is their mean return, and `score_low` and
    `score_high` are its Student's interval. `continuations` counts them all, and `failed`
    those that ended in an error or were not judged. They are in neither mean, and the
    interval of `success` allows for any outcome of theirs.
    """

    success: float | None
    low: float | None
    high: float | None
    score: float | None
    score_low: float | None
    score_high: float | None
    continuations: int
    failed: int


@dataclass(frozen=True)
class Change:
    """What a change to the past did. Both sides were sampled with the same seeds.

    `what` describes the change, which was made at `turn`. `difference` is the `changed` chance of
    success less the `unchanged` one, and `low` and `high` are its 95% interval.
    """

    what: str
    turn: int
    changed: Chance
    unchanged: Chance
    difference: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Replay:
    """The chance of success at each turn of one episode.

    `replay` returns it:

        found = at.replay(run, "eval80-17")
        print(found.lost_at, [chance.success for chance in found.before])
    """

    episode: str
    """The episode's id."""
    kind: str
    """`training` or `evaluation`."""
    step: int
    """The step that recorded it."""
    before: list[Chance]
    """For each turn, the chance when its reply is sampled anew."""
    after: list[Chance]
    """For each turn, the chance once its recorded reply is made. The last is the real outcome."""
    lost_at: int | None
    """The last turn from which a continuation won. None if none did, or if the episode won."""
    change: Change | None
    """The effect of the change to the past, if one was made."""
    model: str
    """The weights that sampled the continuations."""
    temperature: float
    """The temperature at which the continuations were sampled."""
    notes: list[str]
    """Each way in which the replay differs from how the episode was played."""
    checksum: int
    """A checksum of the recorded replies, which ties the replay to that very episode."""

    def _as_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n"

    @classmethod
    def _read(cls, path: Path) -> "Replay":
        return TypeAdapter(cls).validate_python(read_replay(path))
