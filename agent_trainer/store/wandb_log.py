"""Metrics and sample episodes in wandb. `metrics.jsonl` stays the complete record."""

import importlib.util
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent_trainer.errors import UserError, one_line
from agent_trainer.schema import LogConfig
from agent_trainer.trajectory import Episode

_SAMPLE_EPISODES = 4


class WandbLog:
    def __init__(self, run: Any) -> None:
        self._run = run

    def log(self, metrics: Mapping[str, Any], episodes: Sequence[Episode] = ()) -> None:
        if self._run is None:
            return
        import wandb

        record = {name: value for name, value in metrics.items() if value is not None}
        if ranked := sorted((e for e in episodes if not e.failed), key=lambda e: e.score):
            ranks = {
                n * (len(ranked) - 1) // (_SAMPLE_EPISODES - 1) for n in range(_SAMPLE_EPISODES)
            }
            shown = [ranked[rank] for rank in sorted(ranks)]
            record["episodes"] = wandb.Table(
                columns=["episode", "score", "success", "turn", "prompt", "reply", "reward"],
                data=[
                    [
                        episode.id,
                        episode.score,
                        episode.success,
                        n,
                        turn.prompt,
                        turn.output,
                        turn.reward,
                    ]
                    for episode in shown
                    for n, turn in enumerate(episode.turns)
                ],
            )
        self._run.log(record)


@contextmanager
def open_wandb(config: LogConfig, folder: Path, settings: dict[str, Any]) -> Iterator[WandbLog]:
    if config.wandb == "disabled":
        yield WandbLog(None)
        return
    if importlib.util.find_spec("wandb") is None:
        raise UserError("wandb is not installed: install it, or set log.wandb=disabled")
    import wandb

    try:
        run = wandb.init(
            project=config.wandb_project,
            name=folder.name,
            id=_run_id(folder),
            resume="allow" if config.wandb == "online" else None,
            dir=folder,
            config=settings,
            mode=config.wandb,
            # Without the machine's details: collecting them may ask cloud metadata addresses.
            settings=wandb.Settings(
                console="off",
                quiet=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_disable_meta=True,
            ),
        )
    except wandb.Error as error:
        raise UserError(
            f"wandb did not start ({one_line(error)}): try log.wandb=offline"
        ) from error
    with run:
        # Our own axis, because a resumed run repeats steps and wandb's counter cannot go back.
        run.define_metric("*", step_metric="step")
        yield WandbLog(run)


def _run_id(folder: Path) -> str:
    """Kept in the run folder, so that a resumed run goes on in the same wandb run."""
    path = folder / "wandb" / "run_id"
    if not path.exists() or not path.read_text():
        path.parent.mkdir(exist_ok=True)
        path.write_text(secrets.token_hex(6))
    return path.read_text()
