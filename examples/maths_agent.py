"""An agent for AIME-style problems, with a calculator as its tool. It uses only `openai`.

python main.py experiment=swarm
python -m examples.maths_agent problems.jsonl --held_out 30
"""

import argparse
import ast
import json
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import openai

from agent_trainer.client import Episode, Swarm, overflowed
from envs.maths.problems import read_problems

_MAX_TURNS = 5
_MAX_BITS, _MAX_ARGUMENT, _MAX_CHARACTERS = 10_000, 1000, 500
_SYSTEM = "Solve the problem. Use the calculator if it helps. End with the answer in \\boxed{}."
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS = ("comb", "factorial", "gcd", "isqrt", "lcm", "perm")
_TOOL: Any = {
    "type": "function",
    "function": {
        "name": "calculate",
        "description": f"Exact arithmetic with + - * / // % ** and {', '.join(_FUNCTIONS)}.",
        "parameters": {
            "type": "object",
            "properties": {"expression": {"type": "string"}},
            "required": ["expression"],
        },
    },
}


def play(shared: openai.OpenAI, problem: dict[str, str], episode: Episode) -> None:
    llm = shared.with_options(base_url=episode.base_url, api_key=episode.api_key)
    messages: list[Any] = [
        {"role": "system", "content": _SYSTEM},
        {"role": "user", "content": problem["problem"]},
    ]
    uses = 0
    for _ in range(_MAX_TURNS):
        reply: Any = llm.chat.completions.create(model="", messages=messages, tools=[_TOOL])
        messages.append(message := reply.choices[0].message)
        if overflowed(message.content) or not message.tool_calls:
            break
        for call in message.tool_calls:
            result = use_tool(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            uses += 1
    boxed = re.findall(r"\\boxed\{\s*(-?\d{1,100})\s*\}", message.content or "")
    solved = bool(boxed) and int(boxed[-1]) == int(problem["answer"])
    episode.end(float(solved), success=solved, metrics={"tool_calls": uses})


def use_tool(name: str, arguments: str) -> str:
    """The model's text is parsed, never run. Its mistakes come back to it as text."""
    try:
        if name != "calculate":
            raise ValueError("the only tool is calculate")
        expression = str(json.loads(arguments)["expression"]).strip().replace("^", "**")
        if len(expression) > _MAX_CHARACTERS:
            raise ValueError("the expression is too long")
        return str(_value(ast.parse(expression, mode="eval").body))
    except (ValueError, SyntaxError, ArithmeticError, LookupError, TypeError, RecursionError) as e:
        return f"{type(e).__name__}: {e}"


def _value(node: ast.expr) -> Fraction:
    match node:
        case ast.Constant(int() | float() as number):
            value = Fraction(str(number))
        case ast.UnaryOp(ast.USub(), operand):
            value = -_value(operand)
        case ast.BinOp(left, ast.Pow(), right):
            value = _value(left) ** _whole(right, _MAX_ARGUMENT)
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            value = Fraction(_OPERATORS[type(sign)](_value(left), _value(right)))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            most = _MAX_ARGUMENT if name in ("comb", "factorial", "perm") else 2**_MAX_BITS
            value = Fraction(getattr(math, name)(*(_whole(one, most) for one in arguments)))
        case _:
            raise ValueError(f"{ast.unparse(node)} is not arithmetic")
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > _MAX_BITS:
        raise ValueError("the result is too large")
    return value


def _whole(node: ast.expr, most: int) -> int:
    if (value := _value(node)).denominator != 1 or abs(value) > most:
        raise ValueError(f"{ast.unparse(node)} must be a whole number, and not too large")
    return int(value)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Trains a maths agent through the gateway.")
    add = parser.add_argument
    add("data", help="problems with whole answers: a JSONL, CSV or Parquet file, or a hub dataset")
    add(
        "--held_out", type=int, default=0, metavar="N", help="evaluate on the first N, 4 times each"
    )
    add("--url", default="http://127.0.0.1:8000")
    add("--task", help="its name in a mix")
    add("--workers", type=int, default=64)
    options = parser.parse_args(argv)
    try:
        problems = read_problems(options.data, None, "train")
    except ValueError as error:
        parser.error(str(error))
    if odd := [p["answer"] for p in problems if not re.fullmatch(r"-?\d+", p["answer"])]:
        parser.error(f"answers must be whole numbers, and {odd[0]!r} is not")
    shared = openai.OpenAI(base_url=options.url, api_key="none", max_retries=0, timeout=3600)
    held_out, training = problems[: options.held_out], problems[options.held_out :]
    Swarm(options.url, options.task).train(
        partial(play, shared), training, held_out, eval_repeats=4, workers=options.workers
    )


if __name__ == "__main__":
    main()
