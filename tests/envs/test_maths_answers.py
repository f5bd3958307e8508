"""A right answer is always paid for, a wrong one never, and unusable data is named."""

import json
import random
from decimal import Decimal

import pytest

from envs.maths import MathsEnv


def reward(gold, reply):
    env = MathsEnv("unread")
    env.reset(options={"problem": {"id": "1", "problem": "?", "answer": gold}})
    return env.step(reply)[1]


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("6e-05", ["6e-05", "0.00006", "6E-5", r"6 \times 10^{-5}"], ["6e-06", "0", "6.1e-05"]),
        ("2.5e21", [r"2.5 \times 10^{21}", "25" + "0" * 20], [r"2.5 \times 10^{20}"]),
        (r"2 \times 10^{-19}", ["2e-19"], [r"7 \times 10^{-31}", "0"]),
        (r"\frac{1}{10^{20}}", ["1e-20"], [r"\frac{1}{10^{21}}", "0"]),
        ("52", ["52.", "**52**", "$52$.", "x = 52"], ["52.0001", "5 2", "-52"]),
        ("1 000", ["1000", "1,000", r"1\,000"], ["0", "1"]),
        ("12345678901234567890", ["12345678901234567890"], ["12345678901234567891"]),
        ("1/3", ["0.333333", r"0.\overline{3}", "2/6"], ["0.333", "333333/1000000"]),
        (r"\pi", ["3.14159"], ["3.14", "22/7"]),
        (r"25\%", ["25", "0.25", "25 percent"], ["2.5", "26%"]),
        (r"\{-0.5, 1.5\}", [r"\frac{3}{2}, -\frac{1}{2}", "-0.5, 1.5"], ["0.5, 1.5", "-0.5"]),
        ("(2.5, -1)", ["2.5, -1", "(5/2, -1.0)"], ["(-1, 2.5)"]),
        (r"(-\infty, 0.5] \cup [2, 3)", [r"[2.0, 3) \cup (-\infty, \frac12]"], ["[2, 3)"]),
        (r"90^\circ", ["90\xb0", "90"], ["9\xb0"]),
        ("90", ["90\xb0"], ["91\xb0"]),
        (r"2\sqrt{3}", ["2\u221a3", "\u221a12", "\u221a(4 + (2*4))"], ["3\u221a2", "\u221a1 2"]),
        (r"\frac{\sqrt{2}}{2}", ["\u221a2/2"], ["\u221a(2/2)"]),
        (r"(2,\infty)", ["(2, \u221e)"], ["(-\u221e, 2)"]),
        ("x < 0.5", ["x < 1/2"], ["x < 0.6", "x > 0.5"]),
        ("2e-1", ["0.2", "-1+2e"], ["2"]),
        (r"(1, 2 \times 10^{-9})", ["(1, 0.000000002)"], ["(1, 0)", "(1, 3e-09)"]),
    ],
)
def test_only_the_right_value_is_paid_for(gold, right, wrong):
    assert {a: reward(gold, a) for a in right + wrong} == {a: a in right for a in right + wrong}


def spellings(value):
    """As programs, datasets and models write one exact decimal."""
    digits, _, exponent = f"{value.normalize():e}".partition("e")
    power, plain = int(exponent), f"{value.normalize():f}"
    raised = str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    whole, point, decimals = f"{value.normalize():,f}".partition(".")
    forms = [
        plain,
        *(whole.replace(",", mark) + point + decimals for mark in (",", " ", r"\,", "{,}")),
        f"{digits}e{power}",
        f"{digits}e{power:+03d}",
        f"{digits}E{power:+d}",
        rf"{digits} \times 10^{{{power}}}",
        rf"{digits}\cdot10^{{{power}}}",
        f"{digits}*10^({power})",
        f"{digits} x 10^{power}",
        f"{digits} \u00d7 10{raised}",
        plain.replace("-", "\u2212"),
    ]
    return [wrap.format(form) for form in forms for wrap in ("{}", "${}$", r"\boxed{{{}}}", "{}.")]


@pytest.mark.parametrize("magnitude", range(-20, 21))
def test_a_value_is_accepted_in_every_spelling_and_one_outside_the_tolerance_in_none(magnitude):
    rng = random.Random(magnitude)
    for _ in range(12):
        digits = rng.randint(1, 9)
        mantissa = rng.choice([-1, 1]) * rng.randrange(10 ** (digits - 1), 10**digits)
        value = Decimal(mantissa).scaleb(magnitude - digits + 1)
        factors = [1 + Decimal("1.1e-5"), 1 - Decimal("1.1e-5"), Decimal(10), Decimal(-1), 0]
        misses = [value * factor for factor in factors]
        misses += [value + 1] if value == value.to_integral() else []
        for gold in rng.sample(spellings(value), 4):
            for reply in rng.sample(spellings(value), 6):
                assert reward(gold, reply) == 1, (gold, reply)
            for miss in misses:
                assert reward(gold, reply := rng.choice(spellings(miss))) == 0, (gold, reply)


def loaded(folder, text, name="p.csv"):
    (folder / name).write_text(text, "utf-8")
    return MathsEnv(str(folder / name)).problems()


@pytest.mark.parametrize(
    "row", ["Half?,2-Jan", "Half?,N/A", "Half?,#DIV/0!", "Total,12", "Two?,1 2"]
)
def test_a_spreadsheets_debris_is_named_with_its_line_and_never_scored(tmp_path, caplog, row):
    good, bad = loaded(tmp_path, f"problem,answer\nOne?,1\n{row}\n")
    [warning] = caplog.messages
    assert "p.csv, line 3," in warning
    MathsEnv("unread").reset(options={"problem": good})
    with pytest.raises(ValueError, match="line 3"):
        MathsEnv("unread").reset(options={"problem": bad})


def test_a_story_is_part_of_its_problem_and_other_columns_are_named(tmp_path, caplog):
    rows = "Ann has 3 jars.,How many jars?,3,sum\nBo has 4 jars.,How many jars?,4,sum\n"
    problems = loaded(tmp_path, f"Body,Question,Answer,Type\n{rows}")
    assert [(one["problem"], one["answer"]) for one in problems] == [
        ("Ann has 3 jars. How many jars?", "3"),
        ("Bo has 4 jars. How many jars?", "4"),
    ]
    [warning] = caplog.messages
    assert warning.endswith("has fields that are not read: type")


def test_only_a_duplicate_with_another_value_is_reported(tmp_path, caplog):
    assert len(loaded(tmp_path, "problem,answer\nHalf?,0.5\nHalf?,1/2\nHalf?,2\n")) == 1
    [warning] = caplog.messages
    assert "line 4, repeats line 2 with another answer" in warning


def test_the_answer_may_be_only_the_last_box_of_a_solution(tmp_path):
    row = {"problem": "Half?", "solution": r"Not $\boxed{2}$, but $\boxed{\frac{1}{2}}$."}
    assert loaded(tmp_path, json.dumps(row), "p.jsonl")[0]["answer"] == r"\frac{1}{2}"
    with pytest.raises(ValueError, match=r"line 1, has no answer, as a \\boxed"):
        loaded(tmp_path, json.dumps(row | {"solution": "It is 1 or 2."}), "p.jsonl")
