"""Compares answers that are not plain numbers, by math-verify with our numeric tolerance.

Left to itself, math-verify rounds decimals to six places and takes any tiny difference for zero.
"""

import threading
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

import math_verify
import sympy
from math_verify.errors import TimeoutException
from math_verify.utils import timeout

from envs.maths.numbers import is_close

_SECONDS = 5
_DIGITS = 400  # A difference counts as zero only below 1e-400, which is past any float.
_MAX_SIZE = sympy.Float("1e400")


def are_equal(gold: str, reply: str) -> bool:
    """Whether two normalised answers are equal. False if the comparison times out."""
    expected, given = _parsed(gold), _parsed(reply)

    def compare() -> bool:
        exact = [_exact(one) for one in expected]
        rounded = "." in gold + reply  # Two exact forms, such as fractions, get no tolerance.
        targets = [value for one in exact for value in _constants(one)] if rounded else []
        replies = [_snapped(_exact(one), targets) for one in given]
        return bool(
            math_verify.verify(exact, replies, _DIGITS, _DIGITS, timeout_seconds=_time_limit())
        )

    try:
        return bool(timeout(_time_limit())(compare)())
    except TimeoutException:
        return False


def _time_limit() -> int | None:
    """math-verify keeps time with a signal, which only the main thread can receive."""
    return _SECONDS if threading.current_thread() is threading.main_thread() else None


@lru_cache(maxsize=1024)
def _parsed(answer: str) -> list[Any]:
    """Parses the whole text as one answer, so a list of guesses is not searched for a right one."""
    latex = [math_verify.LatexExtractionConfig()]
    return math_verify.parse(f"\\boxed{{{answer}}}", latex, parsing_timeout=_time_limit())


def _exact(answer: Any) -> Any:
    """The answer with each decimal replaced by its exact fraction."""
    if isinstance(answer, str):
        return answer
    return _replaced(answer, {one: sympy.Rational(str(one)) for one in answer.atoms(sympy.Float)})


def _snapped(answer: Any, targets: list[Any]) -> Any:
    """The answer with each number that is within tolerance of a gold number replaced by it."""
    close = {
        value: target
        for value in _constants(answer)
        for target in targets
        if value != target and value not in targets and _is_near(target, value)
    }
    return _replaced(answer, close)


def _replaced(answer: Any, changes: dict[Any, Any]) -> Any:
    """Substitutes `changes` without evaluating, which could take for ever.

    Sets are still evaluated, since they must compare their members.
    """
    if not changes or not answer.has(*changes):
        return answer
    if isinstance(answer, sympy.Expr | sympy.MatrixBase):
        with sympy.evaluate(False):
            return answer.xreplace(changes)
    written = getattr(answer, "_unsorted_args", answer.args)  # A list may stand for a tuple.
    parts = [_replaced(part, changes) for part in written]
    with sympy.evaluate(isinstance(answer, sympy.Set)):
        return answer.func(*parts)


def _constants(answer: Any) -> Iterator[Any]:
    """The largest parts that hold no variable, such as the entries of a pair."""
    if isinstance(answer, sympy.MatrixBase):
        for entry in answer:
            yield from _constants(entry)
    elif isinstance(answer, sympy.Expr) and answer.is_number:
        yield answer
    else:
        for part in getattr(answer, "args", ()):
            yield from _constants(part)


def _is_near(gold: Any, given: Any) -> bool:
    values = [one.doit().evalf(60) for one in (gold, given)]
    if not all(
        isinstance(one, sympy.Float) and 1 / _MAX_SIZE < abs(one) < _MAX_SIZE for one in values
    ):
        return False
    return is_close(Fraction(str(values[0])), Fraction(str(values[1])))
