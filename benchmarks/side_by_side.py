"""Times commands that take turns with the whole machine, a few seconds each.

    python -m benchmarks.side_by_side "python old/main.py" "python main.py"

A shared machine's speed can halve from one minute to the next, and this way all commands meet the
same spells. Each is charged only for its own turns, so the times that it reports itself are wrong.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

_TURN_SECONDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description="Seconds that each command takes.")
    parser.add_argument("commands", nargs="+")
    commands = parser.parse_args().commands
    seconds, waiting = [0.0] * len(commands), list(range(len(commands)))
    jobs: dict[int, psutil.Popen] = {}
    try:
        while waiting:
            index, started = waiting.pop(0), time.monotonic()
            if index not in jobs:
                jobs[index] = psutil.Popen(shlex.split(commands[index]), stdout=sys.stderr)
            if _take_turn(jobs[index]):
                waiting.append(index)
            elif jobs[index].returncode:
                raise subprocess.CalledProcessError(jobs[index].returncode, commands[index])
            seconds[index] += time.monotonic() - started
    finally:
        for job in jobs.values():
            if job.poll() is None:
                _with_its_children(job, psutil.Process.resume)
                job.terminate()
    print(json.dumps([round(own, 1) for own in seconds]))


def _take_turn(job: psutil.Popen) -> bool:
    """Returns whether the job needs another."""
    _with_its_children(job, psutil.Process.resume)
    try:
        job.wait(_TURN_SECONDS)
    except psutil.TimeoutExpired:
        _with_its_children(job, psutil.Process.suspend)
        return True
    return False


def _with_its_children(job: psutil.Process, action: Callable[[psutil.Process], None]) -> None:
    for process in (job, *job.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            action(process)


if __name__ == "__main__":
    main()
