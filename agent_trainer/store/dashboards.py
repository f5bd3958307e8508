"""Where metrics go beside `metrics.jsonl`: wandb and TensorBoard, which get the same ones."""

import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from agent_trainer.config.schema import LogConfig
from agent_trainer.errors import UserError
from agent_trainer.store.wandb_log import WandbLog, open_wandb
from agent_trainer.trajectory import Episode


class Dashboards:
    def __init__(self, wandb: WandbLog, tensorboard: Path | None) -> None:
        self._wandb, self._folder = wandb, tensorboard
        self._writer: Any = None

    def log(self, metrics: Mapping[str, Any], episodes: Sequence[Episode] = ()) -> None:
        self._wandb.log(metrics, episodes)
        if self._folder is None:
            return
        step = metrics.get("step") or 0
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            # A resumed run repeats the steps after its checkpoint, and their old points must go.
            self._writer = SummaryWriter(str(self._folder), purge_step=step)
        for name, value in metrics.items():
            if name != "step" and isinstance(value, int | float):
                self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()


@contextmanager
def open_dashboards(
    config: LogConfig, folder: Path, settings: dict[str, Any]
) -> Iterator[Dashboards]:
    if config.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise UserError(
            "tensorboard is not installed: run pip install 'agent-trainer[tensorboard]', "
            "or set log.tensorboard=false"
        )
    events = folder / "tensorboard" if config.tensorboard else None
    with open_wandb(config, folder, settings) as wandb, closing(Dashboards(wandb, events)) as both:
        yield both
