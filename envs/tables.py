"""Rows from a JSONL, JSON, CSV or Parquet file or a hub dataset, as people save them."""

import csv
import importlib
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from envs.files import check_file, read_text

Rows = Iterator[tuple[str, Any]]  # Where each row is, for messages, and the row.
HeaderTest = Callable[[Collection[str]], bool]

MAX_DATA_MIB = 1024
# The label of the row that a spreadsheet adds beneath its data.
SUMMARY_ROW = re.compile(r"(grand |sub-?)?totals?:?|(sum|average|mean|count):?", re.I)
_MAX_TITLE_LINES = 20
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


class NoHeaderError(ValueError):
    """A CSV file lacks the wanted header. `finding` says what it starts with instead."""

    def __init__(self, path: Path, text: str) -> None:
        first = text.strip().partition("\n")[0].strip()
        self.finding = f"{path} starts with the line {first!r:.200}"
        super().__init__(
            f"{self.finding}, and none of its first {_MAX_TITLE_LINES} lines is a header with the "
            "columns needed: docs/environments.md lists their names"
        )


def read_rows(data: str, subset: str | None, split: str, is_header: HeaderTest) -> Rows:
    """Yields rows keyed by `column_name`. `is_header` finds a CSV's header below a title."""
    for place, row in read_rows_as_named(data, subset, split, is_header):
        yield place, {column_name(name): value for name, value in row.items()}


def read_rows_as_named(data: str, subset: str | None, split: str, is_header: HeaderTest) -> Rows:
    """As `read_rows`, with each column's name as the data spells it."""
    path = Path(data).expanduser()
    is_file = _is_file(path)
    if is_file and (subset or split != "train"):
        raise ValueError(f"subset and split are for hub datasets, and {data} is a file")
    for place, row in _from_file(path, is_header) if is_file else _from_hub(data, subset, split):
        if not isinstance(row, dict):
            raise ValueError(f"{place} is not an object with named columns")
        yield place, row


def column_name(name: str) -> str:
    """The name in lower case, with underscores for spaces."""
    return "_".join(name.casefold().split())


def is_from_arrow(data: str) -> bool:
    """Whether `data` is a Parquet file or a hub dataset, whose objects Arrow pads with nulls."""
    path = Path(data).expanduser()
    return path.suffix.lower() == ".parquet" or not _is_file(path)


def without_padding(value: Any) -> Any:
    """Drops null keys, which Arrow adds so that all objects in a column have the same keys."""
    if isinstance(value, list):
        return list(map(without_padding, value))
    if isinstance(value, dict):
        return {name: without_padding(own) for name, own in value.items() if own is not None}
    return value


def _is_file(path: Path) -> bool:
    return path.is_file() or path.suffix.lower() in _SUFFIXES


def _from_file(path: Path, is_header: HeaderTest) -> Rows:
    suffix = path.suffix.lower()
    check_file(path, MAX_DATA_MIB)
    if suffix not in _SUFFIXES:
        raise ValueError(f"{path} must end in one of {', '.join(_SUFFIXES)}")
    if suffix == ".parquet":
        batches = _library("pyarrow.parquet").ParquetFile(path).iter_batches()
        return _numbered(path, itertools.chain.from_iterable(b.to_pylist() for b in batches))
    text = read_text(path, MAX_DATA_MIB)
    return _from_csv(path, text, is_header) if suffix.endswith("sv") else _from_json(path, text)


def _from_json(path: Path, text: str) -> Rows:
    def parse(part: str, first_line: int) -> Any:
        try:
            return json.loads(part)
        except json.JSONDecodeError as error:
            line = first_line + error.lineno - 1
            raise ValueError(f"{path}, line {line}, is not valid JSON: {error.msg}") from error
        except ValueError as error:  # Python reads no whole number of over 4,300 digits.
            raise ValueError(
                f"{path}, line {first_line}, has a number of thousands of digits: put it in quotes"
            ) from error
        except RecursionError as error:
            raise ValueError(
                f"{path}, line {first_line}, is nested too deeply: flatten it"
            ) from error

    if text.lstrip().startswith("["):
        yield from _numbered(path, iter(parse(text, 1)))
        return
    if re.match(r"\s*\{\s*\n", text):
        raise ValueError(
            f"{path} has an object over several lines: write a list of rows, or one a line"
        )
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield f"{path}, line {number},", parse(line, number)


def _from_csv(path: Path, text: str, is_header: HeaderTest) -> Rows:
    csv.field_size_limit(2**30)  # A cell of tests can be long.
    start, delimiter, header = _find_header(text, is_header)
    if not header:
        raise NoHeaderError(path, text)
    names = list(map(column_name, header))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]}: rename one")
    lines = itertools.islice(io.StringIO(text), start + 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"{path}, line {start + 1 + reader.line_num},"
            if any(cells[len(header) :]):
                raise ValueError(
                    f"{place} has more cells than the header: quote those with {delimiter!r}"
                )
            if len(cells) == 1 < len(header) and cells[0].strip():  # Such as a footnote.
                raise ValueError(
                    f"{place} has one cell, and the header {len(header)}: complete or remove it"
                )
            if delimiter != "," and any(_has_decimal_comma(cell, delimiter) for cell in cells):
                raise ValueError(f"{place} may have a decimal comma: write 0.5, or a pair as 0, 5")
            if any(cell.strip() for cell in cells):
                yield place, dict(itertools.zip_longest(header, cells[: len(header)], fillvalue=""))
    except csv.Error as error:
        line = start + 1 + reader.line_num
        raise ValueError(f"{path}, line {line}, is not valid CSV: {error}") from error


def _has_decimal_comma(cell: str, delimiter: str) -> bool:
    """Whether a cell looks like a number with a decimal comma.

    Spreadsheets that write those use semicolons, so with another delimiter 1,000 is a thousand.
    """
    thousands = delimiter != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell)
    return bool(re.fullmatch(r"-?[\d.]+,\d+", cell)) and not thousands


def _find_header(text: str, is_header: HeaderTest) -> tuple[int, str, list[str]]:
    """The index of the header's last line, its delimiter and its names."""
    lines = list(itertools.islice(io.StringIO(text), _MAX_TITLE_LINES))
    for index, delimiter in itertools.product(range(len(lines)), ",;\t|"):
        reader = csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True)
        names = [name.strip().strip('"_ ') for name in next(reader)]
        if is_header(list(map(column_name, names))):
            return index + reader.line_num - 1, delimiter, names
    return 0, "", []


def _from_hub(name: str, subset: str | None, split: str) -> Rows:
    datasets = _library("datasets")
    try:
        return _numbered(name, iter(datasets.load_dataset(name, subset, split=split)))
    except Exception as error:  # The library has many kinds, and so has its HTTP client.
        raise ValueError(
            f"{name} is no file, and does not load as a dataset with split={split}: {error}"
        ) from error


def _numbered(source: Path | str, rows: Iterator[Any]) -> Rows:
    return ((f"{source}, row {number},", row) for number, row in enumerate(rows, 1))


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ValueError(f"{error.name} is not installed: install the extra named data") from error
