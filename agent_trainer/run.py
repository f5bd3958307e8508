"""A run folder, as Python reads it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_trainer.errors import UserError
from agent_trainer.store.checkpoints import find_checkpoint
from agent_trainer.store.run_folder import RunFolder
from analysis.reader import InputError, join_prompts, read_rows, step_files


@dataclass(frozen=True)
class Run:
    """A training run, an evaluation or a collection. `train`, `evaluate` and `open_run` give one.

        pandas.DataFrame(run.metrics).plot(x="step", y="train/score")
        model = AutoModelForCausalLM.from_pretrained(run.model_path)

    Each access reads the folder again, so a `Run` also follows a run that is under way.
    """

    path: Path
    """The run folder."""

    @property
    def model_path(self) -> Path:
        """The folder of the newest weights and their tokenizer, for `from_pretrained`.

        Under `model.lora.adapter_only` it holds a peft adapter, which loads its base by itself.
        """
        if (checkpoint := find_checkpoint(self.path)) is None:
            raise UserError(f"{self.path} has no checkpoint: only a training run saves weights")
        return checkpoint.model

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One dict for each step, with `step` and each metric. None means it was not measured."""
        rows = RunFolder(self.path).read_metrics()
        return [{name: row[name] for name in row if name != "format_version"} for row in rows]

    @property
    def config(self) -> dict[str, Any]:
        """The settings that the run last used, as nested dicts."""
        return RunFolder(self.path).read_config() or {}

    def turns(self, step: int | None = None, *, evaluation: bool = False) -> list[dict[str, Any]]:
        """The trajectory rows of a step, or of the last one. Each `input` is a whole prompt.

        `evaluation` gives the turns of held-out episodes, which are all that `evaluate` records.
        """
        kind = "eval" if evaluation or self.config.get("mode") == "eval" else "traj"
        if not any(self.path.glob(f"{kind}/[0-9]*.jsonl*")):
            raise UserError(f"{self.path / kind} has no turns at all")
        try:
            files = step_files(self.path / kind)
            if (file := files.get(max(files) if step is None else step)) is None:
                known = ", ".join(map(str, files))
                raise UserError(
                    f"{self.path / kind} has no turns of step {step}: choose from {known}"
                )
            rows = [row for _, row in read_rows(file)]
        except InputError as error:
            raise UserError(str(error)) from error
        join_prompts(rows)
        return rows
