"""Which model plays in `mode=eval` and `mode=collect`, and where they write."""

import logging
import math
from pathlib import Path

from agent_trainer.config import identity
from agent_trainer.errors import UserError
from agent_trainer.parts import origin
from agent_trainer.parts.task import Task, splits
from agent_trainer.schema import Config
from agent_trainer.store.checkpoints import find_checkpoint
from agent_trainer.store.run_folder import RunFolder

_log = logging.getLogger(__name__)

# The settings that shape a prompt, which a model should meet as it did in training.
_PROMPT_KEYS = ("rollout.history_turns", "model.template_args", "model.chat_template")
_TASK_PROMPT_KEYS = (".id", ".prompt", ".rollout.history_turns")  # Where both have the task.


def plan_evaluation(config: Config, tasks: list[Task]) -> tuple[Config, RunFolder]:
    """The config with its model settled, and a folder that is never that of a training run."""
    named = RunFolder(identity.training_folder(config))
    is_training_run = named.holds_training()
    if config.eval.agent == "model" and config.sampler.backend != "api":
        path = _model_path(config, named)
        model = config.model.model_copy(update={"path": path})
        config = config.model_copy(update={"model": model})
        _warn_about_model(config, tasks)
    if config.run.dir and not is_training_run:
        return config, named
    stem = named.path.name if config.run.dir else config.run.name
    settings = identity.evaluation_settings(config)
    settings.pop("collect.shard", None)  # So that the shards' folders stand together.
    return config, RunFolder(
        named.path.with_name(f"{stem}-{config.mode}-{identity.digest(settings)}")
    )


def plan_collection(config: Config, tasks: list[Task]) -> tuple[Config, RunFolder]:
    """A list of problems is gone through once. Each shard has a folder of its own."""
    config, folder = plan_evaluation(config, tasks)
    if not (config.tasks or config.outside or config.challenger):
        batches = tasks[0].problems.count / config.rollout.groups_per_step
        run = config.run.model_copy(update={"steps": math.ceil(min(batches, config.run.steps))})
        config = config.model_copy(update={"run": run})
    if config.collect.shards > 1:
        shard = f"shard{config.collect.shard}of{config.collect.shards}"
        folder = RunFolder(folder.path.with_name(f"{folder.path.name}-{shard}"))
    return config, folder


def refuse_other_results(config: Config, folder: RunFolder) -> None:
    started = folder.progress.exists() and folder.progress.stat().st_size
    if (stored := folder.read_config()) and (started or folder.read_metrics()):
        old, new = identity.evaluation_settings(stored), identity.evaluation_settings(config)
        if changes := identity.differences(old, new):
            kind = "evaluation" if stored["mode"] == "eval" else "collection"
            raise UserError(f"{folder.path} holds another {kind} ({changes}): choose a new run.dir")


def claim(config: Config, folder: RunFolder, tasks: list[Task]) -> bool:
    """Whether there are episodes left to play."""
    refuse_other_results(config, folder)
    inputs, note = _inputs(config, tasks), folder.path / ".inputs"
    if note.exists() and note.read_text() != inputs:
        _log.warning(
            "the model's files or the problems have changed, so the evaluation starts again"
        )
        folder.progress.write_text("")  # The old results stay until there are new ones.
    if folder.read_metrics() and not folder.progress.exists():
        return False
    folder.write_config(config.model_dump(mode="json"))
    folder.staging.write(note, [inputs])
    return True


def _inputs(config: Config, tasks: list[Task]) -> str:
    """A digest of what can change behind the same settings."""
    weights = Path(config.model.path).glob("*.safetensors") if config.model.path else ()
    return identity.digest(
        {str(file): file.stat().st_mtime_ns for file in weights} | {"": splits(tasks)}
    )


def _model_path(config: Config, trained: RunFolder) -> str | None:
    """`model.path` if there is one, or else the newest checkpoint of these settings' run."""
    path = origin.named_model(config.model.path) if config.model.path else None
    latest = find_checkpoint(trained.path)
    names_checkpoint = path is not None and find_checkpoint(Path(path)) is not None
    if config.run.fork_from and not latest and not names_checkpoint:
        raise UserError(
            "no run with these settings was forked, so run.fork_from names no model here: "
            f"give model.path={config.run.fork_from} instead"
        )
    if latest is None:
        return path
    if path and latest.state.settings["model.path"] != config.model.path:
        if not names_checkpoint:
            _log.warning(
                "this is not the model of that run: for it, set model.path=%s", trained.path
            )
        return path
    if path and not config.run.dir:
        _log.warning("this is the model before training: for the run, add run.dir=%s", trained.path)
        return path
    return str(latest.model)


def _warn_about_model(config: Config, tasks: list[Task]) -> None:
    if not config.model.path:
        _log.warning(
            "no run with these settings has a checkpoint, so this is an untrained model: "
            "set model.path to use another run's"
        )
    elif checkpoint := find_checkpoint(Path(config.model.path)):
        state, now = checkpoint.state, identity.training_settings(config)
        own = (key for key in now.keys() & state.settings if key.endswith(_TASK_PROMPT_KEYS))
        if changes := identity.differences(state.settings, now, (*_PROMPT_KEYS, *own)):
            _log.warning("this model was trained on other prompts or another task: %s", changes)
        if config.mode != "collect":  # Which plays training problems by design.
            origin.warn_if_not_held_out(config, tasks, checkpoint)
