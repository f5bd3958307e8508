"""Signs in the metrics that training has stopped learning, or is coming apart."""

import statistics
from collections.abc import Mapping, Sequence

Row = Mapping[str, float | None]

HISTORY_STEPS = 12
_STREAK = 5
_SPIKE_FACTOR = 4
_SPIKE_FLOORS = {"entropy": 0.5, "kl": 0.1}  # In nats. A smaller rise is noise at any ratio.


def collapse_signs(rows: Sequence[Row]) -> list[str]:
    """`rows` are the metrics of the latest steps, oldest first."""
    signs = []
    if _always_zero(rows, "train/score_std"):
        signs.append(f"no group's returns have had any spread for {_STREAK} steps")
    if _always_zero(rows, "train/kept_share"):
        signs.append(f"the filter has kept nothing for {_STREAK} steps")
    for name, floor in _SPIKE_FLOORS.items():
        values = [row.get(f"train/{name}") for row in rows[-HISTORY_STEPS:]]
        known = [value for value in values[:-2] if value is not None]
        if len(known) < _STREAK:
            continue
        now = min(value or 0 for value in values[-2:])  # One rare token can lift a single step.
        usual = statistics.median(known)
        if now > max(_SPIKE_FACTOR * usual, usual + floor):
            signs.append(f"{name} jumped from about {usual:.2g} to {now:.2g}")
    return signs


def _always_zero(rows: Sequence[Row], name: str) -> bool:
    return [row.get(name) for row in rows[-_STREAK:]] == [0] * _STREAK
