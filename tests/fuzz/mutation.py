"""A seeded fuzzer that cuts, splices and repeats good inputs."""

import itertools
import os
import random
import signal
import time

SECONDS = float(os.environ.get("FUZZ_SECONDS", "0"))  # Of processor time. `make fuzz` sets it.

_HANG_SECONDS = 30
_MAX_CHARACTERS = 2**16
_ODD = [
    *"\x00\r\n\t \"'\\{}[]()<>|,;:#$%^&*-_.0 9e\ufeff\ufdd0\u2028\xa0\xb2\u0663\U0001f600",
    *("null", "true", "NaN", "1e999", "-1", "9" * 30, "[]", "{}", '""', "\\ud800", "\r\n"),
]


class Hang(BaseException):
    """No parser's own `except` can take it for bad input."""


def mutated(rng, examples):
    text = rng.choice(examples)
    for _ in range(rng.choice([1, 1, 2, 3, 6])):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice([0, 1, 1, 3, 10, 40]))
        other = rng.choice(examples)
        place = rng.randint(0, len(other))
        spliced = other[place : place + rng.choice([3, 12, 60])]
        repeated = text[start:end] * rng.choice([2, 2, 2, 9, 9, 300, 20_000])
        new = rng.choice(["", rng.choice(_ODD), rng.choice(_ODD), spliced, repeated])
        text = (text[:start] + new[:_MAX_CHARACTERS] + text[end:])[: 2 * _MAX_CHARACTERS]
    return text


def fuzz(check, examples, count):
    """Calls `check(text, rng)` on `count` inputs, or for `SECONDS`. Returns its results."""

    def hang(*_):
        raise Hang

    rng, started, results = (
        random.Random(os.environ.get("FUZZ_SEED", "0")),
        time.process_time(),
        set(),
    )
    before = signal.signal(signal.SIGVTALRM, hang)
    try:
        for number in itertools.count():
            if time.process_time() - started > SECONDS and number >= count:
                print(f"{number:,} inputs")
                return results
            text = mutated(rng, examples)
            signal.setitimer(signal.ITIMER_VIRTUAL, _HANG_SECONDS)
            try:
                results.add(check(text, rng))
            except BaseException as error:
                error.add_note(f"Input {number}, of {len(text)} characters: {text[:600]!a}")
                raise
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
