"""Metrics and sample episodes in wandb. `metrics.jsonl` stays the complete record."""

import importlib.util
import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent_trainer.config.schema import LogConfig
from agent_trainer.errors import UserError, one_line
from agent_trainer.trajectory import Episode

_SAMPLE_EPISODES = 4
_COLUMNS = ["episode", "score", "success", "turn", "prompt", "reply", "reward"]
_PATIENCE_SECONDS = 60  # To start and to finish. By itself, wandb would wait for ever.

_log = logging.getLogger(__name__)


class WandbLog:
    """Logs to a wandb run. An error in wandb gives a warning, and never stops training."""

    def __init__(self, run: Any) -> None:
        self._run, self._broken = run, False

    def log(self, metrics: Mapping[str, Any], episodes: Sequence[Episode] = ()) -> None:
        if self._run is None or self._broken:
            return
        import wandb

        record = {name: value for name, value in metrics.items() if value is not None}
        if rows := _sample_rows(episodes):
            record["episodes"] = wandb.Table(columns=list(_COLUMNS), data=rows)
        with self._surviving():
            self._run.log(record)

    def finish(self, failed: bool) -> None:
        with self._surviving():
            self._run.finish(exit_code=int(failed))
        if self._broken:  # Or its exit hook would print a traceback, and a sweep's next run fail.
            import wandb

            with self._surviving():
                wandb.teardown()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Its service process may have died, in any way.
            if not self._broken:
                _log.warning("wandb failed (%s): metrics.jsonl has the rest", one_line(error))
            self._broken = True


def _sample_rows(episodes: Sequence[Episode]) -> list[list[Any]]:
    """The turns of a few episodes, evenly spaced from the worst to the best."""
    ranked = sorted((e for e in episodes if not e.failed), key=lambda e: e.score)
    ranks = {n * (len(ranked) - 1) // (_SAMPLE_EPISODES - 1) for n in range(_SAMPLE_EPISODES)}
    return [
        [episode.id, episode.score, episode.success, n, turn.prompt, turn.output, turn.reward]
        for rank, episode in enumerate(ranked)
        if rank in ranks
        for n, turn in enumerate(episode.turns)
    ]


@contextmanager
def open_wandb(config: LogConfig, folder: Path, settings: dict[str, Any]) -> Iterator[WandbLog]:
    if config.wandb == "disabled":
        yield WandbLog(None)
        return
    log, failed = WandbLog(_start(config, folder, settings)), True
    try:
        yield log
        failed = False
    finally:
        log.finish(failed)


def _start(config: LogConfig, folder: Path, settings: dict[str, Any]) -> Any:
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
                init_timeout=_PATIENCE_SECONDS,
                finish_timeout=_PATIENCE_SECONDS,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_disable_meta=True,
            ),
        )
    except wandb.Error as error:
        cause = one_line(error)[:200]
        refused = isinstance(error, wandb.errors.AuthenticationError)
        if config.wandb == "offline" or refused or not isinstance(error, wandb.errors.CommError):
            fix = "disabled" if config.wandb == "offline" else "offline"
            raise UserError(f"wandb did not start ({cause}): try log.wandb={fix}") from error
        _log.warning(
            "wandb cannot be reached (%s), so this run logs offline. Upload it later with: "
            "wandb sync %s/wandb/offline-run-*",
            *(cause, folder),
        )
        return _start(config.model_copy(update={"wandb": "offline"}), folder, settings)
    # Our own axis, because a resumed run repeats steps and wandb's counter cannot go back.
    run.define_metric("*", step_metric="step")
    return run


def _run_id(folder: Path) -> str:
    """Kept in the run folder, so that a resumed run goes on in the same wandb run."""
    path = folder / "wandb" / "run_id"
    if not path.exists() or not path.read_text():
        path.parent.mkdir(exist_ok=True)
        path.write_text(secrets.token_hex(6))
    return path.read_text()
