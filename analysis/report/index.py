"""Every episode of a run in a scratch database, so that memory does not grow with the run."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from analysis.outlines import Outline, settled
from analysis.reader import InputError, Row, episode_rows
from analysis.report.steps import Step, read_step
from analysis.runs import Run

Place = tuple[str, int]  # A kind of file, and a step.

PAGE = 200  # Episodes on one page of a list.
_COLUMNS = ("kind", "step", *(field.name for field in fields(Outline)))
_FILTERS = ("kind", "step", "task", "outcome", "cause", "filtered")
_MENUS = ("task", "outcome", "cause", "filtered")
_ORDERS = {
    "newest step": "step DESC",
    "highest score": "score DESC NULLS LAST",
    "lowest score": "score NULLS LAST",
    "highest KL": "kl DESC NULLS LAST",
}
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    CREATE TABLE outlines ({", ".join(_COLUMNS)});
    CREATE TABLE texts (kind, step, id, rows, words);
    CREATE INDEX outlines_by_id ON outlines (step, kind, id);
    CREATE INDEX outlines_by_problem ON outlines (problem);
    CREATE INDEX texts_by_id ON texts (step, kind, id);
"""
_SEARCH = """(holds(id, :search) OR holds(problem, :search) OR EXISTS (
    SELECT 1 FROM texts t WHERE (t.step, t.kind, t.id) = (o.step, o.kind, o.id)
    AND holds(words, :search)))"""


@dataclass(frozen=True)
class _File:
    signature: tuple[int, ...]  # It changes when the file is written again.
    step: Step | None  # None if the file cannot be read,
    fault: str | None  # and this says why.
    options: dict[str, set[str]]  # The values that this file adds to each filter menu.


class Index:
    """A searchable index of a run. One thread calls `update`, and others may read meanwhile."""

    def __init__(self, folder: Path, database: Path) -> None:
        self._folder, self._database = folder, database
        self._files: dict[Place, _File] = {}  # Replaced whole, so other threads can read it.
        self.run = Run.read(folder, may_be_empty=True)
        self.wanted: Place | None = None  # A step that someone is looking at is read first.
        with closing(self._connect()) as connection:
            connection.executescript(_SCHEMA)

    @property
    def steps(self) -> list[Step]:
        """The steps that have been indexed so far."""
        files = sorted(self._files.items(), key=lambda item: (item[0][0] != "training", item[0]))
        return [file.step for _, file in files if file.step]

    @property
    def faults(self) -> list[str]:
        return [file.fault for file in self._files.values() if file.fault]

    @property
    def paths(self) -> dict[Place, Path]:
        files = self.run.files
        return {(kind, step): path for kind in files for step, path in files[kind].items()}

    def options(self) -> dict[str, list[str]]:
        files = self._files.values()
        return {name: sorted({one for f in files for one in f.options[name]}) for name in _MENUS}

    def update(self, stop: threading.Event) -> None:
        """Reads what is new or has changed, the latest steps first, and forgets what is gone."""
        self.run = Run.read(self._folder, may_be_empty=True)
        paths = self.paths
        stale = {p for p in {*paths, *self._files} if not self._is_current(p, paths.get(p))}
        while stale and not stop.is_set():
            place = max(stale, key=lambda place: (place == self.wanted, place[1]))
            stale.remove(place)
            self._read(place, paths.get(place))

    def listing(self, query: Mapping[str, Any]) -> dict[str, Any]:
        """One page of the outlines that pass the query's filters, and their total number."""
        tests = [f"{name} = :{name}" for name in _FILTERS if name in query]
        where = " AND ".join(["1", *tests, *([_SEARCH] if query.get("search") else [])])
        order = _ORDERS.get(query.get("sort", ""), _ORDERS["newest step"])
        values = {"offset": 0, **query, "search": query.get("search", "").lower()}
        with closing(self._connect()) as connection:
            found = connection.execute(
                f"SELECT {', '.join(_COLUMNS)}, count(*) OVER () FROM outlines o WHERE {where} "
                f"ORDER BY {order}, kind, rowid LIMIT {PAGE} OFFSET :offset",
                values,
            ).fetchall()
        episodes = [dict(zip(_COLUMNS, row, strict=False)) for row in found]
        return {"total": found[0][-1] if found else 0, "episodes": episodes}

    def partners(self, query: Mapping[str, Any]) -> list[dict[str, Any]]:
        """One episode of the problem from each step, preferring an id that ends in `ending`."""
        with closing(self._connect()) as connection:
            found = connection.execute(
                f"SELECT {', '.join(_COLUMNS)}, max(substr(id, -length(:ending)) = :ending) "
                "FROM outlines WHERE (kind, task, problem) = (:kind, :task, :problem) "
                "GROUP BY step ORDER BY step",
                {name: query[name] for name in ("kind", "task", "problem", "ending")},
            ).fetchall()
        return [dict(zip(_COLUMNS, row, strict=False)) for row in found]

    def episode(self, place: Place, name: str) -> tuple[dict[str, Any], list[Row]] | None:
        """An episode's outline and rows, from the database, or from its file until indexed."""
        if (path := self.paths.get(place)) is None:
            return None
        if not self._is_current(place, path) or self._files[place].fault:
            self.wanted = place
            if not (rows := episode_rows(path, name)):
                return None
            [outline] = settled([Outline.of(rows)])
            return {"kind": place[0], "step": place[1], **vars(outline)}, rows
        where, key = "WHERE (kind, step, id) = (?, ?, ?)", (*place, name)
        with closing(self._connect()) as connection:
            found = connection.execute(f"SELECT * FROM outlines {where}", key).fetchone()
            parts = connection.execute(f"SELECT rows FROM texts {where}", key).fetchall()
        rows = [row for [part] in parts for row in json.loads(zlib.decompress(part))]
        rows.sort(key=lambda row: row["turn"])
        return (dict(zip(_COLUMNS, found, strict=True)), rows) if found else None

    def _is_current(self, place: Place, path: Path | None) -> bool:
        return place in self._files and self._files[place].signature == _signature(path)

    def _read(self, place: Place, path: Path | None) -> None:
        signature, step, fault, outlines = _signature(path), None, None, list[Outline]()
        with closing(self._connect()) as connection, connection:

            def keep(rows: Sequence[Row]) -> None:
                words = "\n".join(f"{row.get('input') or ''}\n{row['output']}" for row in rows)
                packed = (zlib.compress(_encoded(t), 1) for t in (json.dumps(rows), words.lower()))
                values = (*place, _storable(str(rows[0]["episode_id"])), *packed)
                connection.execute("INSERT INTO texts VALUES (?, ?, ?, ?, ?)", values)

            for table in ("outlines", "texts"):
                connection.execute(f"DELETE FROM {table} WHERE (kind, step) = (?, ?)", place)
            try:
                step, outlines = read_step(*place, path, keep) if path else (None, [])
            except InputError as error:  # The page shows it, beside all the files that are whole.
                fault = str(error)
            connection.executemany(
                f"INSERT INTO outlines VALUES ({', '.join('?' * len(_COLUMNS))})",
                ((*place, *map(_storable, vars(outline).values())) for outline in outlines),
            )
        options = {name: {getattr(one, name) for one in outlines} - {None} for name in _MENUS}
        others = {other: file for other, file in self._files.items() if other != place}
        self._files = others | ({place: _File(signature, step, fault, options)} if path else {})

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._database)
        connection.execute("PRAGMA synchronous = OFF")  # It is thrown away at the end.
        connection.create_function("holds", 2, _holds, deterministic=True)
        return connection


def _signature(path: Path | None) -> tuple[int, ...]:
    if path is None or not path.exists():
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _holds(value: str | bytes | None, search: str) -> bool:
    """Whether `value` contains `search`. Bytes are an episode's compressed lower-case text."""
    if isinstance(value, bytes):
        return _encoded(search) in zlib.decompress(value)
    return value is not None and search in value.lower()


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _storable(value: Any) -> Any:
    """Escapes lone surrogates in a string, since SQLite refuses them."""
    return _encoded(value).decode() if isinstance(value, str) else value
