"""Problems and answers from the column layouts that maths datasets have."""

import hashlib
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from envs.findings import Findings
from envs.maths.answers import MAX_ANSWER_CHARACTERS, fault_of, is_plain, is_right
from envs.tables import SUMMARY_ROW, read_rows

# In order of preference, and in any letter case.
_PROBLEM_COLUMNS = ("problem", "question", "prompt")
_ANSWER_COLUMNS = ("answer", "final_answer", "ground_truth", "reward_model", "solution")
_STORY_COLUMN = "body"  # SVAMP and ASDiv keep the story apart from the question.
_MAX_CHECKED_EXPRESSIONS = 500  # While loading. Each takes up to a tenth of a second.

# DAPO-Math wraps each problem in instructions for another answer format than ours.
_OTHER_FORMAT = re.compile(
    r"\ASolve the following math problem step by step\. The last line[^\n]*\n\n"
    r"|\n\nRemember to put your answer on its own line[^\n]*\s*\Z"
)


# `problems()` gives these answers as plain decimals: 5e-05, full-width digits, no-break spaces.
_NUMBER = re.compile(r"-?\d+([\xa0\u202f]\d{3})*(\.\d+)?(?P<exponent>[eE][+-]\d\d)?")


def read_problems(data: str, subset: str | None, split: str) -> list[dict[str, str]]:
    """Reads the problems in order. A repeated problem counts once, with its first answer.

    A problem that cannot be judged stays in the list, so that the others keep their order. It gets
    a `place` (its file and line) for the error message, as does one that is not checked until
    `reset`.
    """
    problems: dict[str, dict[str, str]] = {}
    findings, checked = Findings(data), set[str]()
    for place, row in read_rows(data, subset, split, _has_columns):
        if not _has_columns(row):
            raise ValueError(
                f"{place} has the columns {', '.join(row)}. It needs one of "
                f"{', '.join(_PROBLEM_COLUMNS)} and one of {', '.join(_ANSWER_COLUMNS)}"
            )
        asks, answers = _column(row, _PROBLEM_COLUMNS), _column(row, _ANSWER_COLUMNS)
        findings.note_unread(row, (asks, answers, _STORY_COLUMN))
        question, story = _problem(row[asks]), _problem(row.get(_STORY_COLUMN))
        problem = question if story in question else f"{story} {question}"
        answer = _answer(_boxed(row[answers]) if answers == "solution" else row[answers])
        name = hashlib.sha256(problem.encode(errors="replace")).hexdigest()[:16]
        if not (question and answer) and name not in problems:
            lacking = "answer" if question else "problem"
            where = ", as a \\boxed{} in its solution" if question and answers == "solution" else ""
            raise ValueError(f"{place} has no {lacking}{where}: fill it in, or remove the row")
        entry = {"id": name, "problem": problem, "answer": answer}
        if not findings.keep_first(problems, entry, place, _agree):
            continue
        if len(checked) < _MAX_CHECKED_EXPRESSIONS or answer in checked or is_plain(answer):
            checked.update(() if is_plain(answer) else [answer])
            if not (fault := fault_of_problem(problem, answer)):
                continue
            findings.doubt(place, f"{fault}. Until then its episodes fail, and are not scored")
        entry["place"] = place
    findings.report()
    return list(problems.values())


def _agree(first: str, second: str) -> bool:
    return max(len(first), len(second)) <= MAX_ANSWER_CHARACTERS and is_right(first, second)


def fault_of_problem(problem: str, answer: str) -> str | None:
    """Why replies to the problem cannot be judged, and how to fix that. None if they can."""
    if SUMMARY_ROW.fullmatch(problem):
        return f"is named {problem}, like a spreadsheet's summary: remove the row"
    if fault := fault_of(answer):
        return f"has the answer {answer!r:.80}, which {fault}: correct it, or remove the row"
    return None


def _has_columns(names: Collection[str]) -> bool:
    return all(any(n in names for n in kind) for kind in (_PROBLEM_COLUMNS, _ANSWER_COLUMNS))


def _column(row: Mapping[str, Any], names: tuple[str, ...]) -> str:
    """The first of `names` that the row fills. In a table, unused columns are there but empty."""
    present = [name for name in names if name in row]
    return next((name for name in present if row[name] not in (None, "")), present[0])


def _boxed(solution: Any) -> Any:
    """What a worked solution's last box holds, or what follows GSM8K's mark."""
    if not isinstance(solution, str):
        return solution
    boxes = list(re.finditer(r"\\(?:boxed|fbox)\s*", solution))
    if not boxes:
        is_bare = len(solution.split()) == 1
        return solution if is_bare or "####" in solution else None
    rest, depth = solution[boxes[-1].end() :], 0
    if not rest.startswith("{"):  # As in $\boxed 5$.
        return rest.partition("$")[0]
    for mark in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(mark[0], 0)
        if not depth:
            return rest[1 : mark.start()]
    return None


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
        return f"{Decimal(str(value)):f}".removesuffix(".0") if Decimal(value).is_finite() else ""
    return ""
