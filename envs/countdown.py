"""Countdown: reach a target by arithmetic on the given numbers, using each once."""

import ast
import operator
import re
from fractions import Fraction
from typing import Any

from envs.base import StepResult, TextEnv, check_count, draw_in_split, reply, verdict

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_TYPESET = str.maketrans("\u00d7\u00f7\u2212", "*/-")
_EXPRESSION = re.compile(r"[0-9+\-*/() ]{1,200}")
_MAX_NUMBERS = 10


class CountdownEnv(TextEnv):
    """`config/env/countdown.yaml` explains the arguments."""

    def __init__(self, numbers: int = 3, max_number: int = 25, prompt: str = "countdown") -> None:
        check_count("numbers", numbers, 2)
        check_count("max_number", max_number, 2)
        if numbers > _MAX_NUMBERS or max_number > 10**6:
            raise ValueError(f"numbers must be at most {_MAX_NUMBERS}, and max_number a million")
        super().__init__(prompt)
        self._count, self._max_number = numbers, max_number

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        super().reset(seed=seed)
        self._solution, name = draw_in_split(self._draw_solution, _question, options)
        info = {"problem_id": name, "state_key": name, "success": False}
        return _question(self._solution), info

    def step(self, action: str) -> StepResult:
        sides = [side.strip() for side in action.translate(_TYPESET).split("=")]
        expression = next((side for side in sides if not side.isdecimal()), sides[0])
        try:
            return verdict(_read(expression) == _read(self._solution))
        except ZeroDivisionError:
            return verdict(False)
        except (SyntaxError, ValueError):
            return verdict(False, valid=False)

    def optimal_action(self) -> str:
        return self._solution

    def teacher(self) -> str:
        return reply(f"{self._solution} = {_read(self._solution)[1]}", self._solution)

    def _draw_solution(self) -> str:
        """Draws an expression in which every intermediate value is a positive whole number."""
        drawn = self.np_random.integers(1, self._max_number + 1, self._count).tolist()
        parts = [(Fraction(number), str(number)) for number in drawn]
        while len(parts) > 1:
            (b, right), (a, left) = sorted(parts[:2])
            values = {sign: operation(a, b) for sign, operation in _OPERATIONS.items()}
            signs = [sign for sign, value in values.items() if value > 0 and value.denominator == 1]
            sign = signs[self.np_random.integers(len(signs))]
            del parts[:2]
            place = self.np_random.integers(len(parts) + 1)
            parts.insert(place, (values[sign], f"({left} {sign} {right})"))
        return parts[0][1][1:-1]


def _question(solution: str) -> str:
    numbers, target = _read(solution)
    return f"Numbers: {', '.join(map(str, numbers))}\nTarget: {target}"


def _read(expression: str) -> tuple[list[int], Fraction]:
    """An expression's sorted numbers and its exact value. The text is parsed, and never run."""
    if not _EXPRESSION.fullmatch(expression) or re.search(r"[\d)] *\(", expression):
        raise ValueError("not arithmetic")
    numbers: list[int] = []

    def value(node: ast.expr) -> Fraction:
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            numbers.append(node.value)
            return Fraction(node.value)
        if isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
            return _OPERATIONS[_SIGNS[type(node.op)]](value(node.left), value(node.right))
        raise ValueError("not one of the four operations")

    result = value(ast.parse(expression, mode="eval").body)
    return sorted(numbers), result
