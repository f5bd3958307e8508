"""The runs beside `examples/calculator.py`: its control, and those that chose its settings.

python -m benchmarks.calculator control|tuning [key=value ...]
"""

import argparse

import agent_trainer as at
from examples import calculator

_TUNING_STORIES = [
    ("A box contains {b} nails. How many nails are in {a} boxes?", "*"),
    ("An orchard has {a} lines of {b} trees each. How many trees are there?", "*"),
    ("A pump moves {a} gallons a day. How many gallons does it move in {b} days?", "*"),
    ("A club had {a} members and gained {b} more. How many members are there now?", "+"),
    ("A school has {a} boys and {b} girls. How many pupils is that in total?", "+"),
    ("Ben drove {a} miles and then flew {b} miles. How far did he travel overall?", "+"),
    ("A shop had {a} eggs, and {b} eggs broke. How many eggs are left?", "-"),
    ("Ann had {a} stamps and gave away {b} of them. How many stamps remain?", "-"),
    (
        "A bridge is {a} yards long and a pier is {b} yards long. How much longer is the bridge?",
        "-",
    ),
]


def control(overrides: list[str]) -> None:
    """With no tool there is no call to teach, so there is no warm start either."""
    rows, settings = calculator.word_problems(calculator.STORIES), calculator.SETTINGS
    at.train(
        *settings, "run.name=no_calculator", *overrides, dataset=rows, rewards=[calculator.correct]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["control", "tuning"])
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    if options.kind == "control":
        control(options.overrides)
    else:
        calculator.main(["run.name=tuning", *options.overrides], _TUNING_STORIES)
