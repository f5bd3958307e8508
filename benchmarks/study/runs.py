"""Trains one arm, chooses its checkpoint on validation layouts, and plays the test layouts."""

import itertools
import math
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from analysis.runs import Run
from benchmarks.study import arms

_ROOT = Path(__file__).parents[2]
_SAMPLED = "eval.temperature=0.7"
_TEST_EPISODES = 1024


@dataclass(frozen=True, eq=False)
class Study:
    out: Path
    tokens: int  # That each arm may sample.
    eval_every: int
    imitation_steps: Sequence[int]
    overrides: Sequence[str]

    def demonstrations(self, size: int) -> Path:
        return self.out / f"demonstrations-{size}.jsonl"


@dataclass(frozen=True)
class Choice:
    """An arm's weights and way of decoding, with their success on the validation layouts."""

    checkpoint: Path
    decoding: tuple[str, ...]
    success: float


@dataclass(frozen=True)
class Trial:
    """One arm, with one set of demonstrations and one seed. What is done is not run again."""

    study: Study
    arm: str
    size: int
    seed: int

    @property
    def folder(self) -> Path:
        return self.study.out / f"{self.size}-{self.arm}-{self.seed}"

    def train(self) -> Choice:
        """Greedy play can loop, so each arm may sample instead if it then does better."""
        greedy = self._imitate() if self.arm == arms.IMITATION else self._reinforce()
        sampled = self._evaluate("sampled", greedy.checkpoint, _SAMPLED).series("eval/success")[0]
        return (
            Choice(greedy.checkpoint, (_SAMPLED,), sampled) if sampled > greedy.success else greedy
        )

    def test(self, choice: Choice) -> Path:
        settings = (*choice.decoding, "env.held_out=test", f"eval.episodes={_TEST_EPISODES}")
        return self._evaluate("test", choice.checkpoint, *settings).folder

    def curve(self) -> dict[int, tuple[int, float]]:
        """By step within the budget: the tokens sampled until then, and the validation success."""
        run = Run.read(self.folder / "train")
        spent = _spent(run)
        points = {step: (spent[step], rate) for step, rate in run.series("eval/success").items()}
        return {step: point for step, point in points.items() if point[0] <= self.study.tokens}

    def _imitate(self) -> Choice:
        choices, data = [], f"warm_start.data={self.study.demonstrations(self.size)}"
        for steps in self.study.imitation_steps:
            settings = (*arms.IMITATION_SETTINGS, data, f"warm_start.steps={steps}")
            run = self._once(f"steps-{steps}", *settings)
            checkpoint = run.folder / "checkpoints" / "step_0"
            choices.append(Choice(checkpoint, (), run.series("eval/success")[0]))
        return max(choices, key=lambda choice: choice.success)

    def _reinforce(self) -> Choice:
        start = Trial(self.study, arms.IMITATION, self.size, self.seed)._imitate().checkpoint
        every, folder = self.study.eval_every, self.folder / "train"
        settings = [*arms.SAMPLING_SETTINGS, *arms.SAMPLING_ARMS[self.arm], f"model.path={start}"]
        settings += [f"run.{key}_every={every}" for key in ("eval", "save", "keep")]
        done, steps = 0, every
        while steps > done:
            if not (folder / "checkpoints" / f"step_{steps}").exists():
                self._run("train", *settings, f"run.steps={steps}")
            done, steps = steps, self._further(steps)
        step, (_, success) = max(self.curve().items(), key=lambda point: point[1][1])
        return Choice(folder / "checkpoints" / f"step_{step}" if step else start, (), success)

    def _further(self, steps: int) -> int:
        """The last evaluated step that should fit the budget, at the latest steps' pace."""
        spent, every = _spent(Run.read(self.folder / "train")), self.study.eval_every
        pace = spent[steps] - spent[steps - every]
        return steps + every * max(0, math.floor((self.study.tokens - spent[steps]) / pace))

    def _evaluate(self, name: str, checkpoint: Path, *settings: str) -> Run:
        """A larger budget can choose another checkpoint, so the folder is named after that."""
        folder = f"{name}-{checkpoint.parents[1].name}-{checkpoint.name}"
        return self._once(folder, "mode=eval", f"model.path={checkpoint}", *settings)

    def _once(self, name: str, *settings: str) -> Run:
        if not (done := self.folder / f"{name}.done").exists():
            self._run(name, *settings)
            done.touch()
        return Run.read(self.folder / name)

    def _run(self, name: str, *settings: str) -> None:
        self.folder.mkdir(exist_ok=True)
        command = [sys.executable, "main.py", *arms.EVERY_RUN, *settings, *self.study.overrides]
        command += [f"run.seed={self.seed}", f"run.dir={self.folder / name}"]
        with (self.folder / f"{name}.log").open("a") as log:
            if subprocess.run(command, cwd=_ROOT, stdout=log, stderr=log).returncode:
                sys.exit(f"{self.folder.name} failed: see {log.name}")


def _spent(run: Run) -> dict[int, int]:
    sampled = {0: 0} | {step: int(n) for step, n in run.series("tokens/sampled").items()}
    return dict(zip(sampled, itertools.accumulate(sampled.values()), strict=True))
