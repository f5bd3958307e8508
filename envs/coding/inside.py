"""The judge's half that runs inside the sandbox. It needs only pytest, and runs by `python -c`.

It answers in lines that start with a secret, which it reads before any of the model's code runs.
So an early exit gives no verdict, and printed text cannot pass for one.
"""

import ast
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

# For tests that use the solution's names without importing them.
_PRELUDE = (
    "import solution as _s; globals().update({k: v for k, v in vars(_s).items() "
    "if not k.startswith(('__', 'test', 'Test', 'pytest'))})\n"
)


class _Tally:
    """A pytest plugin. A test counts only if it ran to its end, or its own marks excuse it."""

    def __init__(self) -> None:
        self.due: set[str] = set()
        self.passed: set[str] = set()
        self.failure = self.broken = ""

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        """Drops the solution's own tests, which a star import brings along."""
        items[:] = [i for i in items if getattr(i.obj, "__module__", None) != "solution"]

    def pytest_exception_interact(self, call: Any) -> None:
        """Records errors in the tests themselves, which no solution could get past."""
        error = call.excinfo.value
        error = error.__cause__ if type(error).__name__ == "CollectError" else error
        frames = traceback.extract_tb(error.__traceback__) if error else []
        in_tests = bool(frames) and frames[-1].filename.endswith("test_solution.py")
        if isinstance(error, ModuleNotFoundError) and in_tests:
            self.broken = f"the tests need {error.name}: install it for {sys.executable}"
        elif type(error).__name__ == "FixtureLookupError":
            self.broken = f"the tests need the fixture {error.argname}, and plugins are off"

    def pytest_collection_finish(self, session: Any) -> None:
        excuses = ("skip", "skipif", "xfail")
        self.due = {i.nodeid for i in session.items if not any(map(i.get_closest_marker, excuses))}

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self.failure = self.failure or str(report.longrepr)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.pytest_collectreport(report)
        if report.when == "call" and report.passed:
            self.passed.add(report.nodeid)


def _test(job: dict[str, Any], tell: Callable[..., None]) -> None:
    if importlib.util.find_spec("pytest") is None:
        return tell(broken=f"pytest is not installed for {sys.executable}: install it there")
    import pytest

    try:
        tree = ast.parse(job["tests"])
    except SyntaxError as error:
        return tell(broken=f"the tests are not Python ({error}): correct them")
    if any(isinstance(n, ast.AsyncFunctionDef) and n.name.startswith("test") for n in tree.body):
        return tell(broken="async tests need a plugin, and plugins are off: use asyncio.run")
    named = (n.name for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef))
    if (
        not any(name.startswith(("test", "Test")) for name in named)
        and "TestCase" not in job["tests"]
    ):
        return tell(broken="pytest finds no test there: name them test… or Test…")
    imported = {n.module or "" for n in tree.body if isinstance(n, ast.ImportFrom)}
    imported |= {alias.name for n in tree.body if isinstance(n, ast.Import) for alias in n.names}
    runs_it = any(isinstance(n, ast.Constant) and n.value == "solution.py" for n in ast.walk(tree))
    tests = job["tests"] if runs_it or "solution" in imported else _with_prelude(job["tests"], tree)
    Path("test_solution.py").write_text(tests, encoding="utf-8")
    tell(began=True)
    tally, options = _Tally(), ["-xqs", "--tb=short", "-p", "no:cacheprovider", "--noconftest"]
    status = pytest.main([*options, "test_solution.py"], plugins=[tally])
    passed = status == 0 and bool(tally.passed) and tally.due <= tally.passed
    failure = tally.failure or "Not every test ran to its end."
    tell(passed=passed, failure=failure, broken=tally.broken)


def _with_prelude(tests: str, tree: ast.Module) -> str:
    """Gives the tests the solution's names, after any `__future__` imports, which must be first."""
    futures = (n for n in tree.body if isinstance(n, ast.ImportFrom) and n.module == "__future__")
    start, lines = max((n.end_lineno or 0 for n in futures), default=0), tests.split("\n")
    return "\n".join([*lines[:start], _PRELUDE.rstrip(), *lines[start:]])


def _evaluate(job: dict[str, Any], tell: Callable[..., None]) -> None:
    tell(began=True)
    names = vars(importlib.import_module("solution"))
    tell(values=[repr(eval(expression, dict(names))) for expression in job["expressions"]])


def _main() -> None:
    job = json.load(sys.stdin)
    secret, channel = job.pop("secret"), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def tell(**news: Any) -> None:
        with open(channel, "w", closefd=False) as file:
            file.write(f"\n{secret}{json.dumps(news)}\n")

    Path("solution.py").write_text(job["solution"], encoding="utf-8", errors="replace")
    sys.path.append(str(Path.cwd()))
    (_test if "tests" in job else _evaluate)(job, tell)
    os._exit(0)  # Without waiting for threads that the code left running.


if __name__ == "__main__":
    _main()
