"""The one reader of trajectory files. It streams, and it never skips a row silently."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import webencodings

from analysis.foreign import ForeignRows, is_foreign

FORMAT_VERSION = 1
MAX_ROW_CHARACTERS = 2**26
_BLOCK_BYTES = 2**16

Row = dict[str, Any]

_REQUIRED: dict[str, Any] = {"episode_id": str | int, "turn": int, "output": str}
_REQUIRED_OF_OTHERS: dict[str, Any] = {"input": str, "output": str}
_OPTIONAL: dict[str, Any] = {
    **dict.fromkeys(("score", "reward", "advantage", "kl"), int | float),
    **dict.fromkeys(("info", "reward_breakdown"), dict),
    **dict.fromkeys(("format_version", "parent_turn"), int),
    **dict.fromkeys(("episode_id", "problem_id"), str | int),
    **dict.fromkeys(("input", "task", "failure_cause", "parent_id"), str),
}
_OURS = '"format_version"'
_PROMPT_PARTS = (("input", "output"), ("input_ids", "output_ids"))
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is not a measurement.


class InputError(Exception):
    """The files cannot be analysed. The message names the cause and the fix."""


class CutShortError(InputError):
    """A file ends in the middle of a row."""


def step_files(path: Path) -> dict[int, Path]:
    """The files of a run folder, of a folder of `<step>.jsonl`, or one such file, by step."""
    if not path.exists():
        raise InputError(f"{path} does not exist: give a run folder or its traj or eval folder")
    candidates = (
        [[path]] if path.is_file() else [f.glob("*") for f in (path / "traj", path / "eval", path)]
    )
    for files in candidates:
        names = [
            (re.fullmatch(r"(\d+)\.jsonl(\.gz)?", file.name), file)
            for file in sorted(files, reverse=True)
        ]
        if steps := {int(match[1]): file for match, file in names if match}:
            return dict(sorted(steps.items()))
    raise InputError(
        f"found no <step>.jsonl at {path}: give a run folder or its traj or eval folder"
    )


def read_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Yields each row's file and line, and the row. RAGEN's and verl's rows are converted."""
    return _as_rows(read_lines(path))


def episode_rows(path: Path, episode: str) -> list[Row]:
    """One episode's turns, in order. Lines in our format that lack its id are not parsed."""
    needle = max(re.findall(r"[\w.-]*", episode, re.ASCII), key=len)  # No JSON writer escapes it.
    lines = (pair for pair in read_lines(path) if needle in pair[1] or _OURS not in pair[1])
    rows = (row for _, row in _as_rows(lines) if str(row["episode_id"]) == episode)
    return sorted(rows, key=lambda row: row["turn"])


def join_prompts(rows: list[Row]) -> None:
    """Expands each row's `input` and any `input_ids` in place, from suffix to whole prompt."""
    by_turn = {(row["episode_id"], row["turn"]): row for row in rows}
    for row in rows:  # A parent comes before its children, so its own prompt is whole by now.
        if parent := by_turn.get((row["episode_id"], row["parent_turn"])):
            for prompt, reply in (parts for parts in _PROMPT_PARTS if parts[0] in row):
                row[prompt] = parent[prompt] + parent[reply] + row[prompt]
            row["parent_turn"] = None


def _as_rows(lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, Row]]:
    foreign = ForeignRows()
    for place, line in lines:
        row = _checked(parse_object(line, place), place)
        if converted := foreign.convert(row) if is_foreign(row) else row:
            yield place, converted


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    opener: Any = gzip.open if path.suffix == ".gz" else open
    number = 0
    try:
        with opener(path, "rb") as file:
            blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
            texts, _ = webencodings.iter_decode(blocks, "utf-8", "strict")
            for number, line in enumerate(_lines(texts), 1):
                if line.strip():
                    yield f"{path}, line {number}", line
    except (UnicodeError, OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read past line {number} as UTF-8 text: {error}"
        ) from error


def _lines(texts: Iterable[str]) -> Iterator[str]:
    """Splits text into lines, with newlines normalised. A line over the limit is yielded early."""
    ends, unfinished = io.IncrementalNewlineDecoder(None, translate=True), io.StringIO()
    for text in texts:
        for part in io.StringIO(ends.decode(text)):
            unfinished.write(part)
            if part.endswith("\n") or unfinished.tell() >= MAX_ROW_CHARACTERS:
                yield unfinished.getvalue()
                unfinished = io.StringIO()
    yield unfinished.getvalue() + ends.decode("", final=True)


def parse_object(line: str, place: str) -> Row:
    if len(line) >= MAX_ROW_CHARACTERS:
        raise InputError(
            f"{place} has over {MAX_ROW_CHARACTERS:,} characters: write one row a line"
        )
    try:
        row = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        ended = line.endswith("\n")
        kind, cause = (
            (InputError, "is not valid JSON") if ended else (CutShortError, "is cut short")
        )
        raise kind(f"{place} {cause} ({error}): mend or remove that line") from error
    if not isinstance(row, dict):
        raise InputError(f"{place} is not a JSON object: write one row a line")
    if isinstance(version := row.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{place} has the newer format {version}: upgrade agent-trainer")
    return row


def _checked(row: Row, place: str) -> Row:
    given = {name: kind for name, kind in _OPTIONAL.items() if row.get(name) is not None}
    for name, kind in ((_REQUIRED_OF_OTHERS if is_foreign(row) else _REQUIRED) | given).items():
        if not isinstance(row.get(name), kind):
            raise InputError(
                f"{place} is not a trajectory row: its {name!r} is missing or of the wrong type"
            )
    return row
