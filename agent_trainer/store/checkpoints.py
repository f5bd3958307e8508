"""Finding, describing and pruning checkpoints."""

import json
import logging
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from agent_trainer.errors import UserError, one_line
from agent_trainer.store.adapters import is_adapter
from agent_trainer.store.checksums import check_checksums

FORMAT_VERSION = 2  # In format 1, `adapter` held our own shards, on the weights of `reference`.
_STATE = "state.json"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class State:
    """What a run needs besides tensors and its buffer to go on from a checkpoint."""

    step: int  # RL steps done.
    warm_start_step: int | None  # Supervised steps done, if RL has not begun.
    problems: dict[str, dict[str, int]]  # By task: its list's digest and its held-out count.
    eval_success: float | None
    settings: dict[str, Any]  # The settings that affect training, by dotted key.
    permanent: bool = False  # Never pruned. It is fixed on saving, so no later command drops it.

    @property
    def name(self) -> str:
        return (
            f"step_{self.step}" if self.warm_start_step is None else f"warm_{self.warm_start_step}"
        )

    def write(self, folder: Path) -> None:
        record = {"format_version": FORMAT_VERSION, **asdict(self)}
        (folder / _STATE).write_text(json.dumps(record, indent=1) + "\n")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    state: State

    @property
    def model(self) -> Path:
        """The policy, for `from_pretrained`: the whole model, or the adapter if that is all."""
        whole = self.folder / "model"
        return self.adapter if is_adapter(self.adapter) and not whole.exists() else whole

    @property
    def adapter(self) -> Path:
        return self.folder / "adapter"

    @property
    def reference(self) -> Path:
        return self.folder / "reference"

    def verify(self, within: str = "") -> None:
        """Checks the files whose names start with `within` against their checksums."""
        try:
            check_checksums(self.folder, within)
        except (OSError, ValueError) as error:
            raise damaged(self.folder, error) from error

    def verify_reference(self) -> None:
        try:
            check_checksums(self.reference)
        except (OSError, ValueError) as error:
            raise UserError(
                f"{self.reference} is damaged ({one_line(error)[:300]}), and the run's checkpoints "
                "share its files: restore them, from checkpoints/step_0/model if that is there"
            ) from error

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        try:
            record = json.loads((folder / _STATE).read_text())
            version = record.pop("format_version")
            if version <= FORMAT_VERSION:
                return cls(folder, State(**record))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(folder, error) from error
        raise UserError(
            f"{folder} has the newer checkpoint format {version}: upgrade agent-trainer"
        )


def damaged(folder: Path, error: Exception) -> UserError:
    return UserError(
        f"the checkpoint {folder} is damaged ({one_line(error)[:300]}): "
        "move it away to go on from the one before"
    )


def list_checkpoints(run_folder: Path) -> list[Checkpoint]:
    """A run's checkpoints, oldest first. A damaged one is an error only if it is the newest."""
    found = {}
    for path in (run_folder / "checkpoints").glob("*"):
        if match := re.fullmatch(r"(warm|step)_(\d+)", path.name):
            found[match[1] == "step", int(match[2])] = path
    checkpoints = []
    for key in sorted(found):
        try:
            checkpoints.append(Checkpoint.read(found[key]))
        except UserError:
            if key == max(found):
                raise
            _log.warning("%s cannot be read, and is passed over", found[key])
    return checkpoints


def find_checkpoint(path: Path) -> Checkpoint | None:
    """The checkpoint that a path means, or None.

    The path may be a checkpoint, its model or adapter, or a run folder, which means its newest.
    """
    for folder in (path, path.parent) if path.name in ("model", "adapter") else (path,):
        if (folder / _STATE).exists():
            return Checkpoint.read(folder)
    return next(reversed(list_checkpoints(path)), None)


def best_checkpoint(checkpoints: list[Checkpoint]) -> Checkpoint | None:
    """The checkpoint with the highest evaluation success. The earliest wins a tie."""
    scored = [c for c in checkpoints if c.state.eval_success is not None]
    return max(scored, key=lambda c: c.state.eval_success or 0, default=None)


def surplus(checkpoints: list[Checkpoint], keep_last: int) -> list[Checkpoint]:
    """The checkpoints to prune: all but the newest few, the best and the permanent ones."""
    recent = [c for c in checkpoints[-keep_last:] if c.state.warm_start_step is None]
    wanted = [best_checkpoint(checkpoints), *recent]
    return [c for c in checkpoints[:-1] if not c.state.permanent and c not in wanted]
