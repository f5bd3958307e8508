"""How fast `analysis serve` opens the episodes of a very large run.

    python -m benchmarks.serving RUN [--turns 1000000] [--turns-per-step 5000]

The large run repeats the training rows of a real one, under new ids.
"""

import argparse
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from analysis.outlines import episodes_in
from analysis.reader import Row, step_files

_TRIES = 20
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def write_run(source: Path, folder: Path, turns: int, per_step: int) -> list[tuple[int, str]]:
    """Returns the step and the id of each episode."""

    def episodes() -> Iterator[list[Row]]:
        for path in step_files(source).values():
            yield from (rows for _, rows in episodes_in(path))

    endless, written = itertools.cycle(episodes()), list[tuple[int, str]]()
    for step in range(1, turns // per_step + 1):
        lines: list[str] = []
        while len(lines) < per_step:
            written.append((step, name := f"{len(written)}-0"))
            rows = (row | {"step": step, "episode_id": name} for row in next(endless))
            lines += (json.dumps(row) + "\n" for row in rows)
        (folder / f"{step}.jsonl").write_text("".join(lines))
    return written


def measure(folder: Path, episodes: list[tuple[int, str]]) -> None:
    command = [sys.executable, "-m", "analysis", "serve", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            [url] = re.findall(r"http://\S+", server.stdout.readline())
            started, process, peak = time.perf_counter(), psutil.Process(server.pid), 0
            _time_episodes("before the run is read", url, episodes, random.Random(0))
            while _get(f"{url}api/overview")[0]["sampling"]:
                peak = max(peak, process.memory_info().rss)
                time.sleep(2)
            print(f"reading the run: {time.perf_counter() - started:.0f} s")
            _time_episodes("afterwards", url, episodes, random.Random(1))
            for query in ("sort=lowest+score", "search=no+such+text"):
                print(f"a list with {query}: {_get(f'{url}api/episodes?{query}')[1]:.2f} s")
            print(f"peak memory: {max(peak, process.memory_info().rss) / 1e6:.0f} MB")
        finally:
            server.terminate()


def _time_episodes(
    when: str, url: str, episodes: list[tuple[int, str]], rng: random.Random
) -> None:
    seconds = []
    for step, name in rng.sample(episodes, _TRIES):
        found, taken = _get(f"{url}api/episode?kind=training&step={step}&id={name}")
        assert found["outline"]["id"] == name
        query = urllib.parse.urlencode(found["outline"] | {"ending": "-0"})  # The page needs both.
        seconds.append(taken + _get(f"{url}api/partners?{query}")[1])
    print(f"an episode, {when}: {statistics.median(seconds):.3f} s, at most {max(seconds):.3f} s")


def _get(url: str) -> tuple[Any, float]:
    started = time.perf_counter()
    with _DIRECT.open(url) as response:
        return json.load(response), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description="How fast the episodes of a large run open.")
    parser.add_argument("run", type=Path, help="whose rows are repeated")
    parser.add_argument("--turns", type=int, default=1_000_000)
    parser.add_argument("--turns-per-step", type=int, default=5_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        episodes = write_run(options.run, Path(scratch), options.turns, options.turns_per_step)
        size = sum(file.stat().st_size for file in Path(scratch).iterdir())
        print(f"{len(episodes):,} episodes in {size / 1e9:.2f} GB")
        measure(Path(scratch), episodes)


if __name__ == "__main__":
    main()
