"""Whether a reply is the gold answer, and whether a gold answer can be used at all."""

import re
from functools import lru_cache

from envs.maths.numbers import is_close, normalised, plain_number

MAX_ANSWER_CHARACTERS = 500

_PERCENT = r"\%"
_DATE = r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_SPREADSHEET_DEBRIS = re.compile(
    rf"\d\d?[-/]({_DATE})([-/]\d+)?|({_DATE})[-/]\d+|\d\d?([/.])\d\d?\4\d{{4}}|\d{{4}}-\d\d-\d\d.*"
    r"|#?n/a|#[a-z/0]+[!?]|#+|nan|null|tbd|[-?]+",
    re.I,
)
_NUMBERS_SIDE_BY_SIDE = re.compile(r"(?<![\w.^])[\d.]+ \d+(?![\d/])")


def is_right(gold: str, reply: str) -> bool:
    """Whether the reply equals the gold answer: exactly for an integer, else within tolerance."""
    expected, given = normalised(gold), normalised(reply)
    if _are_same(expected, given):
        return True
    if expected.endswith(_PERCENT) or given.endswith(_PERCENT):
        bare = (normalised(text.removesuffix(_PERCENT)) for text in (expected, given))
        return _are_same(*bare) or _are_same(_as_share(expected), _as_share(given))
    as_algebra = normalised(gold, e_is_euler=True), normalised(reply, e_is_euler=True)
    both_have_e = all("e" in text for text in as_algebra)
    return both_have_e and as_algebra != (expected, given) and _are_same(*as_algebra)


def is_plain(answer: str) -> bool:
    """Whether the answer is one decimal number, which is quick to compare."""
    return len(answer) <= MAX_ANSWER_CHARACTERS and plain_number(normalised(answer)) is not None


def _as_share(text: str) -> str:
    number = text.removesuffix(_PERCENT)
    return text if number == text else f"\\frac{{{number}}}{{100}}"


def _are_same(expected: str, given: str) -> bool:
    values = plain_number(expected), plain_number(given)
    if values[0] is not None and values[1] is not None:
        return is_close(values[0], values[1])
    if _NUMBERS_SIDE_BY_SIDE.search(given) and given != expected:  # LaTeX would multiply them.
        return False
    from envs.maths.algebra import are_equal  # It imports sympy, which takes a while.

    return are_equal(expected, given)


@lru_cache(maxsize=2**16)
def fault_of(gold: str) -> str | None:
    """Why replies cannot be judged against this answer, or None if they can."""
    if len(gold) > MAX_ANSWER_CHARACTERS:
        return f"has over {MAX_ANSWER_CHARACTERS} characters"
    if _SPREADSHEET_DEBRIS.fullmatch(gold.strip()):
        return "looks like a spreadsheet's date, error or placeholder"
    if _NUMBERS_SIDE_BY_SIDE.search(text := normalised(gold)):
        return "has two numbers with only a space between them"
    if not is_right(gold, gold):
        return "cannot be read, so even the same text would be judged wrong"
    if is_right(gold, miss := _near_miss(text)):
        return f"cannot be told from {miss!r}"
    return None


def _near_miss(text: str) -> str:
    """A wrong answer close to `text`: its first digit changed, or else a letter added."""
    if digit := re.search(r"\d", text):
        return f"{text[: digit.start()]}{int(digit[0]) % 9 + 1}{text[digit.end() :]}"
    return re.sub(r"(?=\W*$)", " q", text, count=1)
