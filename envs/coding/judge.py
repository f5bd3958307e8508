"""Whether a solution passes its tests."""

import ast
import json
import re
import secrets
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envs.coding.sandbox import Folder, Sandbox, SandboxError

EXAMPLE = {
    "id": "example",
    "question": "Write a function double(n) that returns twice n.",
    "solution": "def double(n):\n    return 2 * n\n",
    "test": "from solution import double\n\ndef test_double():\n    assert double(21) == 42\n",
}

_INSIDE = Path(__file__).with_name("inside.py").read_text(encoding="utf-8")
_MAX_FAILURE_CHARACTERS = 1500


@dataclass(frozen=True)
class Verdict:
    passed: bool
    failure: str = ""


def judge(sandbox: Sandbox, solution: str, tests: str) -> Verdict:
    news = _run(sandbox, solution=solution, tests=tests)
    if broken := news.get("broken"):
        raise SandboxError(broken)
    if news.get("passed") is True:
        return Verdict(True)
    return Verdict(False, str(news.get("failure"))[-_MAX_FAILURE_CHARACTERS:])


def evaluate(sandbox: Sandbox, solution: str, expressions: list[str]) -> list[str] | None:
    """The repr of each expression's value. None if the solution or an expression fails."""
    return _run(sandbox, solution=solution, expressions=expressions).get("values")


def preflight(sandbox: Sandbox) -> None:
    right = judge(sandbox, EXAMPLE["solution"], EXAMPLE["test"])
    if not right.passed:
        raise SandboxError(
            "the sandbox's self-test failed on a right solution: raise env.seconds, env.memory_mb "
            f"or env.processes. It gave: {right.failure}"
        )
    if judge(sandbox, EXAMPLE["solution"].replace("2", "3"), EXAMPLE["test"]).passed:
        raise SandboxError("a wrong solution passes: check env.python and its pytest")


def code_in(text: str) -> str:
    """The code in a reply: the whole text if it parses as Python, or else a fenced block.

    The last block with a `def` or `class` is preferred, then the last block, then the whole text.
    """
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        ast.parse(text)
        return text
    blocks = re.findall(r"^[ \t]*```\w*[ \t]*\n(.*?)^[ \t]*```", text, re.S | re.M)
    defining = [block for block in blocks if re.search(r"^\s*(def|class) ", block, re.M)]
    return (defining or blocks or [text])[-1]


def _run(sandbox: Sandbox, **job: Any) -> dict[str, Any]:
    secret = secrets.token_hex(16)
    with closing(Folder()) as folder:
        command = [sandbox.interpreter, "-s", "-c", _INSIDE]
        result = sandbox.run(command, folder, json.dumps(job | {"secret": secret}))
    first, *later = re.findall(rf"^{secret}(\{{.*\}})$", result.output, re.M) or ["{}"]
    if not (start := json.loads(first)).get("began"):
        cause = f"it {result.exceeded}" if result.exceeded else result.output[-300:]
        raise SandboxError(start.get("broken") or f"the judge did not start: {cause}")
    if result.exceeded:
        return {"failure": f"The code {result.exceeded}."}
    with suppress(IndexError, ValueError):  # The solution's output may have garbled the verdict.
        return json.loads(later[-1])
    return {"failure": f"The code ended the tests early, with status {result.status}."}
