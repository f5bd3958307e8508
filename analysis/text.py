"""Text for a terminal."""

import re
from collections.abc import Sequence


def harmless(text: str) -> str:
    """Escapes control characters and surrogates, which a terminal would obey or fail to print."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def cell(value: float | None, form: str = ".1f") -> str:
    return "n/a" if value is None else format(value, form)


def align(rows: Sequence[Sequence[str]], left: int = 0) -> str:
    """The first `left` columns are flush left, and the others flush right."""
    rows = [list(map(harmless, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            (text.ljust if n < left else text.rjust)(widths[n]) for n, text in enumerate(row)
        ).rstrip()
        for row in rows
    )
