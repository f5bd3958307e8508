"""`mode=eval`: held-out problems, played by a model that does not learn or by a baseline."""

import logging
from pathlib import Path

from agent_trainer import console
from agent_trainer.commands import reports
from agent_trainer.commands.finding import Found
from agent_trainer.commands.inputs import OUR_CODE, evaluation_inputs
from agent_trainer.commands.plan import refuse_other_results, warn_about_model
from agent_trainer.config import identity
from agent_trainer.data.task import splits
from agent_trainer.evaluation.cautions import Cautions
from agent_trainer.evaluation.evaluator import Evaluator
from agent_trainer.session import Session
from agent_trainer.store.dashboards import open_dashboards
from agent_trainer.store.journal import Journal
from agent_trainer.store.origin import Origin
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.trajectory import episodes_of

_log = logging.getLogger(__name__)


async def run(session: Session, found: Found) -> None:
    config, folder = session.config, found.folder
    warn_about_model(config, session.tasks)
    with folder.locked():
        if _claim(session, found):
            await _play(session, folder)
        else:
            console.say(
                f"This evaluation is done. Remove {console.shown(folder.path)} to repeat it."
            )
        reports.evaluation_summary(config, folder, session.labels)


def _claim(session: Session, found: Found) -> bool:
    """Whether episodes are left to sample. If so, it records this evaluation's inputs.

    A finished or partial evaluation starts again if its inputs have changed.
    """
    config, folder = session.config, found.folder
    refuse_other_results(config, folder)
    digest, note = _weights_and_problems(session), folder.path / ".inputs"
    inputs, origin = evaluation_inputs(session), Origin.read(folder)
    changed = origin.changed_inputs(inputs)
    is_finished = bool(folder.read_metrics()) and not folder.progress.exists()
    if is_finished and OUR_CODE not in origin.inputs:  # An earlier release ran it.
        changed = changed or [OUR_CODE]
    if note.exists() and note.read_text() != digest:
        changed = changed or ["the model's files or the problems"]
    if (stored := folder.read_config()) and identity.objects_in(stored) != identity.objects_in(
        config
    ):
        changed = changed or ["the rows or the functions"]
    if changed:
        _log.warning("%s changed, so the evaluation starts again", " and ".join(changed))
        folder.progress.write_text("")  # The old results stay until there are new ones.
    if folder.read_metrics() and not folder.progress.exists():
        return False
    found.record(inputs)
    folder.staging.write(note, [digest])
    return True


def _weights_and_problems(session: Session) -> str:
    """A digest of the weight files and the problems, the only one that the first release stored."""
    path = session.config.model.path
    weights = Path(path).glob("*.safetensors") if path else ()
    return identity.digest(
        {str(file): file.stat().st_mtime_ns for file in weights} | {"": splits(session.tasks)}
    )


async def _play(session: Session, folder: RunFolder) -> None:
    config = session.config
    with open_dashboards(config.log, folder.path, config.model_dump(mode="json")) as dashboards:
        journal = Journal(folder.progress)
        if journal.episodes:
            console.say(f"Resuming after {len(journal.episodes)} finished episode(s)")
        async with session.playing(folder.staging):
            evaluation = await Evaluator(config, session.sources, journal).run(0)
        metrics = {"step": 0, **evaluation.metrics}
        folder.rewind(-1)
        lines = trajectory_lines(0, evaluation.groups, TrainingNotes(), config.log.token_ids)
        folder.write_turns("eval", 0, lines)
        folder.append_metrics(metrics)
        Cautions().give(metrics)
        # With failures the journal stays, so that the same command retries them.
        if not metrics["eval/failed_episodes"]:
            folder.progress.unlink()
        dashboards.log(metrics, episodes_of(evaluation.groups))
