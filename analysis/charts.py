"""The look that all plots share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

_STYLE: Any = {
    "text.parse_math": False,  # Labels hold users' names.
    "svg.hashsalt": "agent-trainer",  # The same data gives the same file.
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE):
        yield


def line(
    axes: Axes, points: Mapping[int, float], label: str, scale: float = 1, **style: Any
) -> None:
    if points:
        values = [scale * value for value in points.values()]
        marker = "o" if len(points) < 25 else None
        axes.plot(list(points), values, label=label, marker=marker, markersize=3, **style)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def chance_line(axes: Axes, rate: float) -> None:
    axes.axhline(100 * rate, color="grey", linestyle=":", label="chance (random agent)")
