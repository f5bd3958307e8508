"""Warnings about the rows and fields that a dataset reader skips or doubts."""

import logging
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_MAX_WARNINGS = 20  # For each source. A large dataset can have thousands of doubtful rows.

_log = logging.getLogger(__name__)


class Findings:
    """Collects one source's warnings. Note each row while reading, and call `report` at the end."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._unread: dict[str, None] = {}
        self._doubts: list[tuple[str, str]] = []
        self._first_places: dict[str, str] = {}

    def note_unread(self, row: Mapping[str, Any], read: Iterable[str | None]) -> None:
        """Notes the row's fields that are not in `read`. Empty cells do not count."""
        known = set(read)
        filled = (name for name, value in row.items() if value not in (None, "", [], {}))
        self._unread |= {name or "(unnamed)": None for name in filled if name not in known}

    def keep_first(
        self,
        problems: dict[str, dict[str, str]],
        problem: dict[str, str],
        place: str,
        agree: Callable[[str, str], bool] = operator.eq,
    ) -> bool:
        """Adds a problem under its id if that is new, and returns whether it was.

        A repeat is left out. It is reported unless its fields `agree` with those of the first.
        """
        first = problems.setdefault(problem["id"], problem)
        first_place = self._first_places.setdefault(problem["id"], place)
        others = [n for n in problem if problem[n] != first[n] and not agree(first[n], problem[n])]
        if others:
            self.doubt(
                place,
                f"repeats {self._short(first_place)} with another {' and '.join(others)}, "
                "and is left out: correct one of them",
            )
        return first is problem

    def doubt(self, place: str, text: str) -> None:
        self._doubts.append((place, text))

    def report(self) -> None:
        if self._unread:
            _log.warning(
                "%s has fields that are not read: %s", self._source, ", ".join(self._unread)
            )
        for place, text in self._doubts[:_MAX_WARNINGS]:
            _log.warning("%s %s", place, text)
        if rest := [self._short(place) for place, _ in self._doubts[_MAX_WARNINGS:]]:
            listed = ", ".join(rest[:1000]) + (" and more" if len(rest) > 1000 else "")
            _log.warning("%s has %d more such rows: %s", self._source, len(rest), listed)

    @staticmethod
    def _short(place: str) -> str:
        """Shortens `FILE, line 3,` to `line 3`."""
        return place.removesuffix(",").rpartition(", ")[2]
