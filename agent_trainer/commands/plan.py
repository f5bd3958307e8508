"""Which model `mode=eval` and `mode=collect` use, and which folder they write to."""

import glob
import logging
from pathlib import Path

from agent_trainer.commands.finding import Found, Search, find_training
from agent_trainer.config import identity
from agent_trainer.config.command import Command
from agent_trainer.config.schema import Config
from agent_trainer.data.task import Task
from agent_trainer.errors import UserError
from agent_trainer.store.checkpoints import find_checkpoint
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.training.first_weights import named_model
from agent_trainer.training.start import warn_if_not_held_out

_log = logging.getLogger(__name__)

# The settings that shape a prompt, which a model should meet as it did in training.
_PROMPT_KEYS = (
    "rollout.history_turns",
    "rollout.reply_format",
    "model.template_args",
    "model.chat_template",
)
_LIMIT_KEYS = ("rollout.max_reply_tokens", "rollout.max_turns")
# Compared only for tasks that are in both configs.
_TASK_PROMPT_KEYS = (".id", ".prompt", ".rollout.history_turns")
# An environment's arguments that choose its problems, which an evaluation is expected to change.
_DATA_KEYS = (".data", ".subset", ".split", ".levels", ".held_out")


def find_results(config: Config, command: Command | None) -> Found:
    """Chooses the model and the output folder, which is never that of a training run."""
    training = find_training(config, command)
    if config.run.dir and not training.folder.holds_training():
        # The run that `run.dir` names is meant, even if it had other rows or functions.
        training = Found(config, RunFolder(identity.new_folder(config)))
    trained, is_run = training.folder, training.folder.holds_training()
    config = training.config
    path = _model_path(config, trained) if _runs_a_model(config) else config.model.path

    def settle(config: Config) -> Config:
        return config.model_copy(update={"model": config.model.model_copy(update={"path": path})})

    config, named, others = settle(config), identity.new_folder(config), list[Path]()
    settings = identity.evaluation_settings(config)
    stored = RunFolder(named).read_config() if config.run.dir else None
    if not config.run.dir or is_run or (stored and _has_other_objects(stored, config)):
        stem = f"{named.name if config.run.dir else config.run.name}-{config.mode}-"
        settings.pop("collect.shard", None)  # So that the shards' folders stand together.
        others = list(named.parent.glob(f"{glob.escape(stem)}*" if config.run.dir else "*"))
        named = named.with_name(stem + identity.digest(settings))
    if config.mode == "collect" and config.collect.shards > 1:
        named = named.with_name(
            f"{named.name}-shard{config.collect.shard}of{config.collect.shards}"
        )
    search = Search(config, command, config.mode, settle)
    found = search.among(named, others) or Found(config, RunFolder(named), search.signature)
    return Found(
        found.config,
        found.folder,
        found.signature,
        found.note or (training.note if is_run else None),
    )


def refuse_other_results(config: Config, folder: RunFolder) -> None:
    if (stored := folder.read_config()) and folder.has_results():
        old, new = identity.evaluation_settings(stored), identity.evaluation_settings(config)
        if changes := identity.other_differences(old, new):
            kind = "evaluation" if stored["mode"] == "eval" else "collection"
            raise UserError(f"{folder.path} holds another {kind} ({changes}): choose a new run.dir")


def _runs_a_model(config: Config) -> bool:
    return config.eval.agent == "model" and config.sampler.backend != "api"


def _has_other_objects(stored: dict[str, object], config: Config) -> bool:
    """Whether only the rows or the functions that were passed from Python differ."""
    old, new = identity.evaluation_settings(stored), identity.evaluation_settings(config)
    rest = identity.other_differences(old, new)
    return bool(identity.differences(old, new)) and not rest


def _model_path(config: Config, trained: RunFolder) -> str | None:
    """The model to use: `model.path`, or the newest checkpoint of the run with these settings.

    If there are both, the checkpoint wins only where `run.dir` names a run that started from
    `model.path`.
    """
    path = named_model(config.model.path) if config.model.path else None
    latest = find_checkpoint(trained.path)
    names_checkpoint = path is not None and find_checkpoint(Path(path)) is not None
    if config.run.fork_from and not latest and not names_checkpoint:
        raise UserError(
            "no run with these settings was forked, so run.fork_from names no model here: "
            f"give model.path={config.run.fork_from} instead"
        )
    if latest is None:
        if path and not names_checkpoint and config.run.dir:
            _warn_of_unused_training(trained)
        return path
    if path and latest.state.settings["model.path"] != config.model.path:
        if not names_checkpoint:
            _log.warning(
                "model.path is not the model of that run. To use the run's own, set model.path=%s",
                trained.path,
            )
        return path
    if path and not config.run.dir:
        _log.warning(
            "this is the model before training. To use the trained one, add run.dir=%s",
            trained.path,
        )
        return path
    return str(latest.model)


def _warn_of_unused_training(folder: RunFolder) -> None:
    """Warns if `run.dir` suggests trained weights, but leads to none."""
    if runs := folder.runs_within():
        _log.warning(
            "this is the model before training, since run.dir holds a sweep. To use a trained one, "
            "add --multirun, or name one run, as in run.dir=%s",
            runs[0].path,
        )
    elif folder.holds_training():
        _log.warning("this is the model before training, since %s has no checkpoint", folder.path)


def warn_about_model(config: Config, tasks: list[Task]) -> None:
    if not _runs_a_model(config):
        return
    if not config.model.path:
        _log.warning(
            "no run with these settings has a checkpoint, so this is an untrained model: "
            "set model.path to use another run's"
        )
    elif checkpoint := find_checkpoint(Path(config.model.path)):
        state, now = checkpoint.state, identity.training_settings(config)
        if changes := _changes_of_task(state.settings, now):
            _log.warning("this model was trained on other prompts or another task: %s", changes)
        if changes := identity.differences(state.settings, now, _LIMIT_KEYS):
            _log.warning("this model was trained under other limits: %s", changes)
        if config.mode != "collect":  # A collection uses training problems by design.
            warn_if_not_held_out(config, tasks, checkpoint)


def _changes_of_task(trained: identity.Settings, now: identity.Settings) -> str:
    """How the prompts and the environments differ from those of training, for a message."""
    old, new = identity.environments(trained), identity.environments(now)
    if not {*old.values()} & {*new.values()}:
        return f"env.id was {', '.join(old.values())}, now {', '.join(new.values())}"
    games = tuple(prefix for prefix, name in new.items() if name != "dataset")
    keys = [
        key
        for key in now.keys() & trained.keys()
        if key.endswith(_TASK_PROMPT_KEYS)
        or (key.startswith(games) and not key.endswith(_DATA_KEYS))
    ]
    return identity.differences(trained, now, (*_PROMPT_KEYS, *keys))
