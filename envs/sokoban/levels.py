"""Read level files in the XSB notation, which Boxoban's files also use."""

import itertools
import re
from pathlib import Path

from envs.files import read_text
from envs.sokoban.board import BOX_ON_TARGET, FLOOR, PLAYERS, WALL, Board
from envs.sokoban.generator import reachable

MAX_LEVELS_MIB = 16

_FROM_XSB = str.maketrans(" -_.$*@+", "___OX√PS")
_XSB_ROW = re.compile(r"[ \-_]*[#*][ \-_#.$*@+]*")
_WALLED = re.compile(r"[ \-_]*#.*#")


def read_levels(path: str | Path) -> list[Board]:
    """Every level of the file, in order. Comments and titles between levels are passed over."""
    # Levels are ASCII, so a title in another encoding does no harm.
    text = read_text(Path(path).expanduser(), MAX_LEVELS_MIB, errors="replace")
    lines = [line.rstrip() for line in text.replace("\xa0", " ").splitlines()]
    boards = []
    for is_level, run in itertools.groupby(enumerate(lines, 1), lambda item: _is_row(item[1])):
        rows = dict(run)
        is_ruler = len(rows) < 3 and not re.search(r"[.$@+]", "".join(rows.values()))
        if is_level and not is_ruler:
            boards.append(_parse(rows, path))
    if not boards:
        raise ValueError(f"{path} holds no level: expected XSB rows such as '#@$.#'")
    return boards


def _is_row(line: str) -> bool:
    """True also for a row with a stray character, so that it is reported and not skipped."""
    if _XSB_ROW.fullmatch(line):
        return True
    return bool(_WALLED.fullmatch(line)) and not re.search(r"[^\W_]{3}", line)


def _parse(rows: dict[int, str], path: str | Path) -> Board:
    for number, row in rows.items():
        if stray := re.search(r"[^ \-_#.$*@+]", row):
            raise ValueError(
                f"{path}, line {number}: {stray[0]!r} is not one of the XSB symbols "
                "# @ + $ * . and space"
            )
    try:
        return _walled_in([row.translate(_FROM_XSB) for row in rows.values()])
    except ValueError as error:
        raise ValueError(f"{path}, level at line {min(rows)}: {error}") from error


def _walled_in(rows: list[str]) -> Board:
    """Fill what the player can never enter with wall, and crop to the outer wall."""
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
