"""`make bench-neighbour`: a step of the default run, alone and beside one busy process."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.learning import run

_QUIET = ["run.eval_every=0", "log.report=false"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a warm-started default model; without it, one is trained")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if (model := options.model) is None:
            run(model := folder / "warm", ["run.steps=0", *_QUIET])
        settings = [f"model.path={model}", "warm_start.steps=0", "run.steps=3", *options.overrides]
        alone, beside = [], []
        for repeat in range(options.repeats):
            alone.append(_step_seconds(folder / f"alone {repeat}", settings))
            busy = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            try:
                beside.append(_step_seconds(folder / f"beside {repeat}", settings))
            finally:
                busy.kill()
                busy.wait()
    figures = {"alone": statistics.median(alone), "beside": statistics.median(beside)}
    figures["slowdown"] = figures["beside"] / figures["alone"]
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


def _step_seconds(folder: Path, settings: list[str]) -> float:
    rows = run(folder, [*settings, *_QUIET])
    return statistics.fmean(row["time/step"] for row in rows if row["step"])


if __name__ == "__main__":
    main()
