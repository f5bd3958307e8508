"""Code problems from a challenger. Their tests come from running its own solution."""

import ast
import re
from dataclasses import dataclass, fields, replace
from typing import Any

from envs.challenge import Challenge, Rejected
from envs.coding import judge
from envs.coding.problems import digest
from envs.coding.sandbox import Sandbox

_TOPICS = (
    "strings",
    "lists",
    "dictionaries",
    "arithmetic",
    "sorting",
    "recursion",
    "grids",
    "sets",
)
_MAX_CHECKS = 32
_NOT_PYTHON = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


def sandbox_of(arguments: dict[str, Any]) -> Sandbox:
    return Sandbox(**{f.name: arguments[f.name] for f in fields(Sandbox) if f.name in arguments})


@dataclass(frozen=True)
class _Proposal:
    statement: str
    solution: str
    signatures: dict[str, str]  # The `def` line of each function that the checks call, by name.
    checks: list[str]
    tests: str = ""


class CodeChallenge(Challenge):
    in_thread = True

    def __init__(self, **arguments: Any) -> None:
        super().__init__("code_challenge")
        self._sandbox = sandbox_of(arguments)

    def prompt(self) -> str:
        return f"Set a problem about {_TOPICS[self.np_random.integers(len(_TOPICS))]}."

    def parse(self, answer: str) -> _Proposal:
        parts = [
            re.search(f"<{t}>(.*?)</{t}>", answer, re.S)
            for t in ("statement", "solution", "checks")
        ]
        statement, solution, checks = (part[1].strip() if part else "" for part in parts)
        solution, lines = judge.code_in(solution), judge.code_in(checks).split("\n")
        try:
            trees = [ast.parse(line.strip(), mode="eval") for line in lines if line.strip()]
            used = {n.id for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Name)}
            signatures = {
                node.name: f"def {node.name}({ast.unparse(node.args)}):"
                for node in ast.parse(solution).body
                if isinstance(node, ast.FunctionDef) and node.name in used
            }
            expressions = list(dict.fromkeys(map(ast.unparse, trees)))
        except _NOT_PYTHON as error:
            raise Rejected("malformed") from error
        if not (statement and signatures and len(expressions) <= _MAX_CHECKS):
            raise Rejected("malformed")
        return _Proposal(statement, solution, signatures, expressions)

    def validate(self, proposal: _Proposal) -> _Proposal:
        values = judge.evaluate(self._sandbox, proposal.solution, proposal.checks)
        if values is None:
            raise Rejected("solution_fails")
        try:
            values = [repr(ast.literal_eval(value)) for value in values]
            pairs = enumerate(zip(proposal.checks, values, strict=True))
            tests = f"from solution import {', '.join(proposal.signatures)}\n" + "".join(
                f"\ndef test_{n}():\n    assert ({check}) == {value}\n"
                for n, (check, value) in pairs
            )
            ast.parse(tests)
        except _NOT_PYTHON as error:
            raise Rejected("values_not_literal") from error
        constants = (
            "".join(f"def {name}(*a, **k):\n    return {value}\n" for name in proposal.signatures)
            for value in dict.fromkeys(values)
        )
        if len(set(values)) == 1 or any(
            judge.judge(self._sandbox, c, tests).passed for c in constants
        ):
            raise Rejected("constant_passes")
        if not judge.judge(self._sandbox, proposal.solution, tests).passed:  # If it is random.
            raise Rejected("solution_fails")
        return replace(proposal, tests=tests)

    def problem(self, proposal: _Proposal) -> dict[str, Any]:
        """The problem in KodCode's layout, so that the bank can be given as `env.data`."""
        declared = (f"Define: {line}" for line in proposal.signatures.values())
        return {
            "id": digest(proposal.statement),
            "question": "\n\n".join([proposal.statement, *declared]),
            "solution": proposal.solution,
            "test": proposal.tests,
        }
