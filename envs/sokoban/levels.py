"""Read level files: XSB, which Boxoban also uses, its run-length form, and XML collections."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

from envs.files import read_text
from envs.sokoban.board import BOX_ON_TARGET, FLOOR, PLAYERS, WALL, Board
from envs.sokoban.generator import reachable

MAX_LEVELS_MIB = 16
_MAX_SIDE = 1000  # Cells. A few digits in a run-length row could ask for any number.

Line = tuple[int, str]  # Its number in the file, and its text.

_FROM_XSB = str.maketrans(" -_.$*@+", "___OX√PS")
_XSB_ROW = re.compile(r"[ \-_]*[#*][ \-_#.$*@+]*")
_RUN_LENGTH = re.compile(r"(?=.*[\d|])(?=.*#)[ \-_#.$*@+\d|()]*[ \-_#.$*@+|)]")
_WALLED = re.compile(r"[ \-_]*#.*#")


def read_levels(path: str | Path) -> list[Board]:
    """Every level of the file, in order. Comments and titles between levels are passed over."""
    # Levels are ASCII, so a title in another encoding does no harm.
    text = read_text(Path(path).expanduser(), MAX_LEVELS_MIB, errors="replace")
    text = text.replace("\xa0", " ")
    lines = (
        _from_xml(text, path) if re.match(r"\s*<(\?xml|Sokoban)", text) else _from_text(text, path)
    )
    boards = []
    for is_level, run in itertools.groupby(lines, lambda line: _is_row(line[1])):
        rows = list(run)
        is_ruler = len(rows) < 3 and not any(re.search(r"[.$@+]", row) for _, row in rows)
        if is_level and not is_ruler:
            boards.append(_parse(rows, path))
    if not boards:
        raise ValueError(f"{path} holds no level: expected XSB rows such as '#@$.#'")
    return boards


def _from_text(text: str, path: str | Path) -> Iterator[Line]:
    """Yields the numbered lines, with each run-length line expanded into its rows."""
    for number, line in enumerate(map(str.rstrip, text.splitlines()), 1):
        if not _RUN_LENGTH.fullmatch(line) or re.fullmatch(r"[ #]*\(?\d+[.)]", line):  # A title.
            yield number, line
            continue
        try:
            rows = _expanded(line).removesuffix("|").split("|")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from error
        yield from ((number, row.rstrip()) for row in rows)
        if len(rows) > 2 and not line.endswith("|"):  # A whole level. The next may follow at once.
            yield number, ""


def _expanded(line: str) -> str:
    """Expands a run-length line. A count repeats the next symbol, or the group in brackets."""
    groups, counts = [""], []
    for digits, symbol in re.findall(r"(\d*)(\D)", line):
        count = int(digits[:9] or 1)
        if symbol == "(":
            groups.append("")
            counts.append(count)
            continue
        if symbol == ")":
            if not counts:
                raise ValueError("a bracket is closed that was never opened: remove it")
            symbol, count = groups.pop(), counts.pop()
        if len(groups[-1]) + count * len(symbol) > _MAX_SIDE * 100:
            raise ValueError("its counts make a level that is too large: correct them")
        groups[-1] += count * symbol
    if counts:
        raise ValueError("a bracket is never closed: close it")
    return groups[0]


def _from_xml(text: str, path: str | Path) -> list[Line]:
    """Reads the SLC format, in which each `Level` holds an `L` for each row."""
    parser, lines, parts = expat.ParserCreate("utf-8"), list[Line](), list[str]()

    def end(name: str) -> None:
        lines.append((parser.CurrentLineNumber, "".join(parts).rstrip() if name == "L" else ""))

    parser.StartElementHandler = lambda *_: parts.clear()
    parser.CharacterDataHandler, parser.EndElementHandler = parts.append, end
    try:
        parser.Parse(text.lstrip().encode(), True)
    except expat.ExpatError as error:
        raise ValueError(f"{path} is not valid XML: {error}") from error
    return lines


def _is_row(line: str) -> bool:
    """Whether a line is a board row. One with a stray character counts, so it gets reported."""
    if _XSB_ROW.fullmatch(line):
        return True
    return bool(_WALLED.fullmatch(line)) and not re.search(r"[^\W_]{3}", line)


def _parse(rows: list[Line], path: str | Path) -> Board:
    for number, row in rows:
        if stray := re.search(r"[^ \-_#.$*@+]", row):
            raise ValueError(
                f"{path}, line {number}: {stray[0]!r} is not one of the XSB symbols "
                "# @ + $ * . and space"
            )
    try:
        return _walled_in([row.translate(_FROM_XSB) for _, row in rows])
    except ValueError as error:
        raise ValueError(f"{path}, level at line {rows[0][0]}: {error}") from error


def _walled_in(rows: list[str]) -> Board:
    """Fill what the player can never enter with wall, and crop to the outer wall."""
    if max(len(rows), *map(len, rows)) > _MAX_SIDE:
        raise ValueError(f"a level may have {_MAX_SIDE} rows and columns at most")
    cells = {(r, c): symbol for r, row in enumerate(rows) for c, symbol in enumerate(row)}
    players = [cell for cell, symbol in cells.items() if symbol in PLAYERS]
    if len(players) != 1:
        raise ValueError(f"a level needs exactly one player (@ or +), and this has {len(players)}")
    grid = itertools.product(range(-1, len(rows) + 1), range(-1, max(map(len, rows)) + 1))
    inside = reachable(players[0], frozenset(cell for cell in grid if cells.get(cell) != WALL))
    if not inside <= cells.keys():
        raise ValueError("the player can walk off the level: close it with walls (#)")
    if any(cells[cell] not in (WALL, FLOOR, BOX_ON_TARGET) for cell in cells.keys() - inside):
        raise ValueError("a box or a target is walled off from the player")
    ys, xs = zip(*inside, strict=True)
    cropped = [
        "".join(cells[r, c] if (r, c) in inside else WALL for c in range(min(xs) - 1, max(xs) + 2))
        for r in range(min(ys) - 1, max(ys) + 2)
    ]
    return Board.parse("\n".join(cropped))
