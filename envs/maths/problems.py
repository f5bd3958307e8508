"""Problems and answers from the column layouts that maths datasets have."""

import hashlib
import math
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from envs.tables import read_rows

# In order of preference, and in any letter case.
_PROBLEM_COLUMNS = ("problem", "question", "prompt")
_ANSWER_COLUMNS = ("answer", "final_answer", "ground_truth", "reward_model")

# DAPO-Math wraps each problem in instructions for another answer format than ours.
_OTHER_FORMAT = re.compile(
    r"\ASolve the following math problem step by step\. The last line[^\n]*\n\n"
    r"|\n\nRemember to put your answer on its own line[^\n]*\s*\Z"
)


# math-verify misreads 5e-05, full-width digits, and thousands set apart by no-break spaces.
# Programs write an exponent with two digits, so 2e-1 is left to mean twice e, less one.
_NUMBER = re.compile(r"-?\d+([\xa0\u202f]\d{3})*(\.\d+)?(?P<exponent>[eE][+-]\d\d)?")


def read_problems(data: str, subset: str | None, split: str) -> list[dict[str, str]]:
    """In order. A problem that comes again counts once, with its first answer."""
    problems: dict[str, dict[str, str]] = {}
    for place, row in read_rows(data, subset, split, _has_columns):
        if not _has_columns(row):
            raise ValueError(
                f"{place} has the columns {', '.join(row)}. It needs one of "
                f"{', '.join(_PROBLEM_COLUMNS)} and one of {', '.join(_ANSWER_COLUMNS)}"
            )
        problem = _problem(_first(row, _PROBLEM_COLUMNS))
        if problem in problems:
            continue
        answer = _answer(_first(row, _ANSWER_COLUMNS))
        if not problem or not answer:
            lacking = "answer" if problem else "problem"
            raise ValueError(f"{place} has no {lacking}: fill it in, or remove the row")
        name = hashlib.sha256(problem.encode()).hexdigest()[:16]
        problems[problem] = {"id": name, "problem": problem, "answer": answer}
    return list(problems.values())


def _has_columns(names: Collection[str]) -> bool:
    return all(any(n in names for n in kind) for kind in (_PROBLEM_COLUMNS, _ANSWER_COLUMNS))


def _first(row: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next(row[name] for name in names if name in row)


def _problem(value: Any) -> str:
    if isinstance(value, list):  # A conversation.
        asked = [m for m in value if isinstance(m, Mapping) and m.get("role") == "user"]
        value = asked[-1].get("content") if asked else None
    if not isinstance(value, str):
        return ""
    return _OTHER_FORMAT.sub("", value.replace("\r\n", "\n")).strip()


def _answer(value: Any) -> str:
    if isinstance(value, Mapping):
        value = value.get("ground_truth")
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        value = value.rpartition("####")[2].strip()  # GSM8K's follows the working.
        number = _NUMBER.fullmatch(value)
        if not number or (value.isascii() and not number["exponent"]):
            return str(value)
        value = Decimal("".join(value.split()))
    if type(value) is int or isinstance(value, float | Decimal):
        return f"{Decimal(str(value)):f}".removesuffix(".0") if math.isfinite(value) else ""
    return ""
