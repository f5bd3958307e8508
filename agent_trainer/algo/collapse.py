"""Signs in the metrics that training has stopped learning, or is coming apart."""

import re
import statistics
from collections.abc import Mapping, Sequence

Row = Mapping[str, float | None]

HISTORY_STEPS = 12
_STREAK = 5
_SPIKE_FACTOR = 4
_SPIKE_FLOORS = {"entropy": 0.5, "kl": 0.1}  # In nats. A smaller rise is noise at any ratio.
_INFORMATION = re.compile("information/(.+)/mutual_summed")
_INFORMATION_FLOOR = 0.2  # In nats. A fall from less than this is noise too.


def collapse_signs(rows: Sequence[Row], expects_variance: bool = True) -> list[str]:
    """Describes each sign of collapse in `rows`, the latest steps' metrics, oldest first."""
    signs = []
    if expects_variance and _always_zero(rows, "train/score_std"):
        signs.append(f"no group has had any reward variance for {_STREAK} steps")
    if _always_zero(rows, "train/kept_share"):
        signs.append(f"the filter has kept nothing for {_STREAK} steps")
    usual_score, score = _change(rows, "train/score")
    if score > usual_score:  # Fast learning also moves entropy and KL, so a spike is ignored.
        return signs
    for name, floor in _SPIKE_FLOORS.items():
        usual, now = _change(rows, f"train/{name}")
        if now > max(_SPIKE_FACTOR * usual, usual + floor):
            signs.append(f"{name} jumped from about {usual:.2g} to {now:.2g}")
    return signs


def is_informative(row: Row) -> bool:
    """Whether the row is one that `template_collapse` reads."""
    return any(map(_INFORMATION.fullmatch, row))


def template_collapse(rows: Sequence[Row]) -> list[str]:
    """Describes each task whose reasoning has stopped depending on its prompt.

    `rows` are the metrics of every step that measured the mutual information, oldest first.
    """
    signs = []
    for match in filter(None, map(_INFORMATION.fullmatch, rows[-1])):
        values = [value for row in rows if (value := row.get(match[0])) is not None]
        best, now = max(values[:-2], default=0), max(values[-2:])
        if best > _INFORMATION_FLOOR and now < best / _SPIKE_FACTOR:
            signs.append(
                f"the reasoning in {match[1]} is turning into a template: its mutual information "
                f"with the prompt fell from {best:.2g} to {now:.2g} nats"
            )
    return signs


def _change(rows: Sequence[Row], name: str) -> tuple[float, float]:
    """A metric's usual and present values: its earlier median, and the lesser of its last two.

    Two steps are read because one rare token can lift a single step.
    """
    values = [row.get(name) for row in rows[-HISTORY_STEPS:]]
    earlier, last = ([v for v in part if v is not None] for part in (values[:-2], values[-2:]))
    if len(earlier) < _STREAK or len(last) < 2:
        return 0, 0  # No change is known.
    return statistics.median(earlier), min(last)


def _always_zero(rows: Sequence[Row], name: str) -> bool:
    return [row.get(name) for row in rows[-_STREAK:]] == [0] * _STREAK
