"""`make bench-kills`: SIGKILL at random moments, and after each a check of the run folder.

Half of the kills go to a synchronous run, which must end with the weights of one that was left
alone. The others go to an asynchronous run with a sampler of its own. Both save at every step.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from agent_trainer.data.state import BufferState
from agent_trainer.store.checkpoints import Checkpoint
from analysis.reader import read_rows
from analysis.runs import Run

_MAIN = Path(__file__).parents[1] / "main.py"
_SHORT = (
    *("warm_start.steps=30", "rollout.groups_per_step=2", "rollout.episodes_per_group=4"),
    *("rollout.max_turns=3", "rollout.max_reply_tokens=40", "eval.episodes=8", "algo=ppo"),
    *("run.save_every=1", "run.eval_every=3", "log.report=false", "cluster.threads=1"),
)
_KINDS = {"sync": (), "async": ("cluster.samplers=1", "rollout.max_staleness=2")}
_ENDLESS = "run.steps=100000"
_EARLY_SHARE, _START_SECONDS, _TRAINING_SECONDS = 0.2, 25, 3


class Victim:
    def __init__(self, folder: Path, kind: str) -> None:
        self._folder, self._kind = folder, kind
        self.saved = -1  # The latest step that was ever seen with a checkpoint.
        self._settled: dict[Path, bytes] = {}  # The files of steps up to that one.

    def kill_once(self, rng: random.Random) -> str:
        """During start-up, or some time after its first new checkpoint."""
        early, all_at_once = rng.random() < _EARLY_SHARE, rng.random() < 0.5
        old_drafts = self._drafts()  # They stay until the next trainer has the folder's lock.
        process, before, started = self._start(_ENDLESS), self.saved, time.monotonic()
        deadline = started + rng.uniform(0, _START_SECONDS) if early else None
        while deadline is None or time.monotonic() < deadline:
            _require(process.poll() is None, f"it ended by itself: see {self._folder}.log")
            names = [path.name for path in self._folder.glob("checkpoints/step_*")]
            self.saved = max([self.saved, *(int(name.removeprefix("step_")) for name in names)])
            if deadline is None and self.saved > before:
                deadline = time.monotonic() + rng.uniform(0, _TRAINING_SECONDS)
            time.sleep(0.01)
        children = process.children(recursive=True)
        _kill([process, *(children if all_at_once else ())])
        seconds = time.monotonic() - started
        _require(process.wait() == -signal.SIGKILL, "it was not the kill that ended it")
        writing = bool(self._drafts() - old_drafts)
        self.check()
        _kill(children)  # Two of Ray's would take a minute to notice.
        whom = "all" if all_at_once else "the trainer"
        return (
            f"{self._kind} | {seconds:.1f} | {whom} | {'yes' if writing else 'no'} | {self.saved}"
        )

    def check(self) -> None:
        checkpoints = list(map(Checkpoint.read, self._folder.glob("checkpoints/*")))
        for checkpoint in checkpoints:
            checkpoint.verify()
            if checkpoint.state.warm_start_step is None:
                checkpoint.verify_reference()
            BufferState.read(checkpoint.folder)
        steps = [c.state.step for c in checkpoints if c.state.warm_start_step is None]
        _require(max(steps, default=-1) >= self.saved, f"step {self.saved} was lost")
        self.saved = max(steps, default=-1)
        for path, data in self._settled.items():
            _require(path.read_bytes() == data, f"{path} has changed")
        files = [*self._folder.glob("traj/*"), *self._folder.glob("eval/*")]
        for path in set(files) - self._settled.keys():
            _require(bool(list(read_rows(path))), f"{path} is empty")
        self._settled = {path: path.read_bytes() for path in files if int(path.stem) <= self.saved}
        if files:
            run, wanted = Run.read(self._folder), list(range(self.saved + 1))
            recorded = [row["step"] for row in run.metrics if row["step"] <= self.saved]
            _require(recorded == wanted, "metrics.jsonl lacks or repeats a step")
            _require(set(run.files.get("training", ())) >= set(wanted[1:]), "traj/ lacks a step")

    def finish(self, steps: int) -> bytes:
        """The last weights."""
        _require(self._start(f"run.steps={steps}").wait() == 0, f"see {self._folder}.log")
        self.check()
        return (self._folder / f"checkpoints/step_{steps}/model/model.safetensors").read_bytes()

    def _drafts(self) -> set[Path]:
        """The models that are being saved, or were when a trainer was killed."""
        return set(self._folder.glob(".staging/*/model"))

    def _start(self, steps: str) -> psutil.Popen:
        settings = [*_SHORT, *_KINDS[self._kind], steps, f"run.dir={self._folder}"]
        with self._folder.with_suffix(".log").open("a") as log:
            command = [sys.executable, str(_MAIN), *settings]
            return psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise SystemExit(f"failed: {fault}")


def _trial(out: Path, kind: str, kills: int, seed: int) -> str:
    victim, rng = Victim(out / kind, kind), random.Random(f"{kind} {seed}")
    for _ in range(kills):
        print(f"| {victim.kill_once(rng)} |", flush=True)
    weights = victim.finish(steps := victim.saved + 2)
    if kind == "sync":
        _require(weights == Victim(out / "alone", kind).finish(steps), "the weights differ")
    same = ", with the weights of a run that was left alone" * (kind == "sync")
    return f"The {kind} run lost nothing in {kills} kills, and went on to step {steps}{same}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10, help="of each run")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    Path("runs").mkdir(exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix="kills-", dir="runs")).resolve()
    print("| Run | After s | Killed | While saving | Saved step |", "|---" * 5 + "|", sep="\n")
    with ThreadPoolExecutor() as threads:
        trials = [threads.submit(_trial, out, k, options.kills, options.seed) for k in _KINDS]
    print("", *(trial.result() for trial in trials), sep="\n")


if __name__ == "__main__":
    main()
