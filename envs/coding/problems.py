"""Problems with pytest tests, in KodCode's layout and the like."""

import ast
import hashlib
import re
from collections.abc import Collection
from typing import Any

from envs.findings import Findings
from envs.tables import read_rows

_QUESTIONS = ("question", "problem", "prompt", "statement")
_TESTS = ("test", "tests", "test_code")
_IDS = ("question_id", "id", "task_id")
# Tests of a whole program. They name its file, so the judge does not import it.
_PROGRAM_TESTS = """import subprocess, sys, pytest

@pytest.mark.parametrize("given, expected", {cases!r}, ids=map(str, range({count})))
def test_output(given, expected):
    command = [sys.executable, "solution.py"]
    run = subprocess.run(command, input=given, capture_output=True, text=True)
    assert run.stdout.split() == expected.split(), run.stderr
"""


_CHECK_TESTS = """{given}
from solution import {name}
{tests}

def test_check():
    check({name})
"""


def read_problems(data: str, subset: str | None, split: str) -> list[dict[str, str]]:
    """Reads the problems in order. A repeated id counts once."""
    problems: dict[str, dict[str, str]] = {}
    findings = Findings(data)
    for place, row in read_rows(data, subset, split, _has_columns):
        columns = [_filled(row, names) for names in (_QUESTIONS, _TESTS, _IDS)]
        question, tests, name = (row[column] if column else None for column in columns)
        if not (isinstance(question, str) and isinstance(tests, str)):
            raise ValueError(
                f"{place} needs text in one of {', '.join(_QUESTIONS)} and in one of "
                f"{', '.join(_TESTS)}. It has {', '.join(row)}"
            )
        if checked := _checked_function(row, tests, place):
            tests = _CHECK_TESTS.format(given=_given(question, checked), tests=tests, name=checked)
        findings.note_unread(row, [*columns, "test_info", "entry_point" if checked else None])
        question = "\n\n".join([question.strip(), *_declarations(row.get("test_info"), question)])
        name = digest(question) if name is None else str(name)
        problem = {"id": name, "question": question, "test": _pytest(tests, place)}
        findings.keep_first(problems, problem, place)
    findings.report()
    return list(problems.values())


def digest(text: str) -> str:
    """An id for a text, which ignores spacing and letter case."""
    essence = " ".join(text.casefold().split())
    return hashlib.sha256(essence.encode(errors="replace")).hexdigest()[:16]


def _has_columns(names: Collection[str]) -> bool:
    return all(any(name in names for name in kind) for kind in (_QUESTIONS, _TESTS))


def _filled(row: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((name for name in names if row.get(name) not in (None, "")), None)


def _checked_function(row: dict[str, Any], tests: str, place: str) -> str | None:
    """The function to pass to HumanEval-style `check` tests, from `entry_point`, or None."""
    if not re.search(r"^def check\(", tests, re.M) or re.search(r"^def test", tests, re.M):
        return None
    name = str(row.get("entry_point") or "").strip()
    if not name.isidentifier():
        raise ValueError(f"{place} has def check(…): name the function to check in entry_point")
    return name


def _given(prompt: str, name: str) -> str:
    """The imports and helpers above the function to write, which the tests may use too."""
    given = re.split(rf"^def {name}\(", prompt, flags=re.M)[0]
    try:
        ast.parse(given)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # It is a question in words.
        return ""
    return "" if given == prompt else given


def _declarations(about: Any, question: str) -> list[str]:
    """`Define:` lines from KodCode's `test_info`, whose questions often omit the function name."""
    entries = [one for one in about if isinstance(one, dict)] if isinstance(about, list) else []
    lines = [str(one.get("function_declaration") or "") for one in entries]
    return [f"Define: {line}" for line in lines if line not in question]


def _pytest(tests: str, place: str) -> str:
    if re.search(r"^\s*def test", tests, re.M):
        return tests
    try:  # A whole program, with inputs and the outputs that they must give.
        table = ast.literal_eval(tests.strip())
        cases = list(zip(map(str, table["stdin"]), map(str, table["stdout"]), strict=True))
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
        cases = []
    if not cases:
        raise ValueError(f"{place} has no pytest function, def test…(): add one, or remove the row")
    return _PROGRAM_TESTS.format(cases=cases, count=len(cases))
