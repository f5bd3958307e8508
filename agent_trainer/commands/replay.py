"""`mode=replay`: samples continuations from each turn of a recorded episode."""

import logging
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from agent_trainer import console
from agent_trainer.concurrency import together
from agent_trainer.config import identity
from agent_trainer.config.schema import Config, flatten
from agent_trainer.data.buffer import describe_failures
from agent_trainer.data.source import Source
from agent_trainer.errors import UserError
from agent_trainer.replaying import estimates
from agent_trainer.replaying.changes import Trial, trial_of
from agent_trainer.replaying.record import Record
from agent_trainer.replaying.result import Chance, Change, Replay
from agent_trainer.replaying.setting import as_it_was_played, temperature_of, weights_of
from agent_trainer.replaying.table import replay_lines
from agent_trainer.rollout.branch import Branch
from agent_trainer.rollout.problem import Problem
from agent_trainer.seeds import derive_seed
from agent_trainer.session import Session, sampling
from agent_trainer.store.atomic import Staging
from agent_trainer.store.origin import Origin
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.training.first_weights import initial_model
from agent_trainer.trajectory import Episode
from analysis.replays import FOLDER

_log = logging.getLogger(__name__)


async def run(asked: Config, overrides: Sequence[str]) -> Path:
    """Replays the episode that the config names, and returns the file that holds the result."""
    settings = asked.replay
    folder = RunFolder(Path(str(settings.run)).expanduser().resolve())
    if (stored := folder.read_config()) is None:
        raise UserError(f"replay.run={settings.run} is no run folder: give one with a config.yaml")
    record = Record.find(folder.path, str(settings.episode))
    config = as_it_was_played(asked, stored, overrides)
    async with Session.open(config) as session:
        source = _source_of(session, record)
        session.model.temperature = temperature_of(config, record)  # An opponent keeps its own.
        path, notes = weights_of(config, folder.path, record)
        problem, episode = record.start(source.task)
        trial = trial_of(settings, source.task, episode)
        notes += _differences(session, folder, record, has_trial=trial is not None)
        for note in notes:
            _log.warning("%s", note)
        async with _sampling(session, path):
            started = time.perf_counter()
            chances, change = await _Continuations(source, problem).around(episode, trial)
            seconds = time.perf_counter() - started
    replay = Replay(
        episode=episode.id,
        kind="evaluation" if record.is_held_out else "training",
        step=record.rows[0]["step"],
        before=chances[:-1],
        after=chances[1:],
        lost_at=estimates.lost_at(episode, chances[:-1]),
        change=change,
        model=path or "the untrained tiny model",
        temperature=session.model.temperature,
        notes=notes,
        checksum=record.checksum,
    )
    console.say("\n".join(replay_lines(replay, episode)))
    if change and not settings.correct_map:
        console.say("If the task is random, this holds for the luck that the recorded turn had.")
    file = _save(replay, asked, folder.path)
    console.say(f"\nIt took {seconds:.1f} s, and is in {console.shown(file)}.")
    return file


@dataclass(frozen=True)
class _Continuations:
    source: Source
    problem: Problem

    async def around(
        self, episode: Episode, trial: Trial | None
    ) -> tuple[list[Chance], Change | None]:
        """The chance before each turn and after the last, and the effect of the change."""
        branches = [Branch(episode, turn) for turn in range(len(episode.turns))]
        names = [f"turn {branch.turn}" for branch in branches]
        if trial:
            branches, names = [*branches, trial.changed, trial.unchanged], [*names, *["change"] * 2]
        played = await together(map(self._play, branches, names))
        every = [one for continuations in played for one in continuations]
        if diverged := next((one for one in every if one.end_reason == "did_not_repeat"), None):
            raise UserError(str(diverged.error))
        if failures := describe_failures(every):
            if all(one.failed for one in every):
                raise UserError(f"cannot replay episode {episode.id}. {failures}")
            _log.warning("%s", failures)
        reports_success = any(one.success is not None for one in every)
        chances = [estimates.chance_of(continuations, reports_success) for continuations in played]
        change = estimates.change_between(trial.what, trial.turn, *chances[-2:]) if trial else None
        outcome = estimates.outcome_of(episode, reports_success)
        return [*chances[: len(episode.turns)], outcome], change

    async def _play(self, branch: Branch, name: str) -> list[Episode]:
        task = self.source.task
        seed = derive_seed(task.seed, "replay", branch.episode.id, name)
        numbers = range(task.config.replay.continuations)
        seeds = {f"{name}-{n}": derive_seed(seed, n) for n in numbers}
        return await self.source.replay(self.problem, seeds, replace(branch, fresh_luck=True))


def _source_of(session: Session, record: Record) -> Source:
    """The source of the recorded episode. In a mix, its task label starts with the task's name."""
    name = record.rows[0]["task"]
    for source in session.sources:
        if f"{name}/".startswith(source.task.prefix):
            return source
    raise UserError(
        f"an outside agent played {name}, so it cannot be played again from here: "
        "read the episode with agent-analysis show RUN ID"
    )


def _differences(session: Session, folder: RunFolder, record: Record, has_trial: bool) -> list[str]:
    config, notes = session.config, []
    if not record.has_token_ids and config.sampler.backend != "api":
        notes.append(
            "the run kept no token ids, so its replies are encoded again from their text; "
            "log.token_ids=true keeps them"
        )
    if record.is_held_out and not config.eval.temperature:
        notes.append(
            f"it was played greedily, and continuations are sampled at {session.model.temperature}"
        )
    if changed := Origin.read(folder).changed_inputs(session.inputs):
        notes.append(f"{' and '.join(changed)} changed after it was played")
    stored = identity.objects_in(folder.read_config() or {})
    if keys := [key for key, now in identity.objects_in(config).items() if now != stored.get(key)]:
        notes.append(f"what was passed for {' and '.join(keys)} is not what the run was given")
    if config.replay.correct_map and not has_trial:
        which = "" if config.replay.turn is None else f" up to turn {config.replay.turn}"
        notes.append(f"no map{which} is wrong in a cell that was seen, so none is corrected")
    return notes


@asynccontextmanager
async def _sampling(session: Session, path: str | None) -> AsyncIterator[None]:
    """Loads the models. The scratch folder is outside the run's, as that may still be training."""
    model = session.config.model.model_copy(update={"path": path})
    config = session.config.model_copy(update={"mode": "eval", "model": model})
    with tempfile.TemporaryDirectory() as scratch:
        staging = Staging(Path(scratch))
        if config.sampler.backend != "api":
            path = await initial_model(config, session.tasks, staging.new_path())
        async with (
            sampling(config, session.model, str(path), staging),
            session.frozen_models(staging),
        ):
            yield


def _save(replay: Replay, asked: Config, run_folder: Path) -> Path:
    folder = Path(asked.run.dir).expanduser().resolve() if asked.run.dir else run_folder / FOLDER
    settings = flatten(asked.replay.model_dump()) | {
        "run": str(run_folder) if asked.run.dir else None
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make {folder} ({error}): name another as run.dir") from error
    Staging(folder).write(file := folder / f"{identity.digest(settings)}.json", [replay._as_json()])
    return file
