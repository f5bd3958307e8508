"""The settings and the weights under which a recorded episode is played again."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agent_trainer.config import identity
from agent_trainer.config.overrides import keys_of
from agent_trainer.config.schema import Config, EvalConfig, SamplerConfig, flatten
from agent_trainer.errors import UserError
from agent_trainer.replaying.record import Record
from agent_trainer.store.checkpoints import list_checkpoints

_log = logging.getLogger(__name__)


def as_it_was_played(config: Config, stored: Mapping[str, Any], overrides: Sequence[str]) -> Config:
    """The config for a replay: the run's own. The command decides only where the model runs."""
    mode, evaluation = stored["mode"], EvalConfig.model_validate(stored["eval"])
    if evaluation.agent != "model":
        raise UserError(f"the {evaluation.agent} agent played this run: replay a model's episode")
    if stored["sampler"]["backend"] == "api":
        config = config.model_copy(update={"sampler": SamplerConfig(**stored["sampler"])})
    played = identity.with_stored_settings(config, stored, mode)
    # Held-out episodes also depend on the keys of evaluation, such as their opponents.
    stored = {**stored, "sampler": played.sampler.model_dump()}
    played = identity.with_stored_settings(played, stored, "eval")
    _warn_of_idle_overrides(config, played, overrides)
    changes: dict[str, dict[str, Any]] = {
        "run": {"eval_every": stored["run"]["eval_every"]},  # It decides what is held out.
        "warm_start": {"steps": 0, "data": None},
    }
    if "rollout.env_timeout_seconds" not in keys_of(overrides):
        changes["rollout"] = {"env_timeout_seconds": stored["rollout"]["env_timeout_seconds"]}
    sections = {name: getattr(played, name).model_copy(update=own) for name, own in changes.items()}
    return played.model_copy(update={**sections, "mode": mode, "eval": evaluation})


def temperature_of(config: Config, record: Record) -> float:
    """The temperature of the continuations. It is never 0, as greedy ones would all be the same."""
    as_evaluated = config.eval.temperature if record.is_held_out else 0.0
    return config.replay.temperature or as_evaluated or config.rollout.temperature


def weights_of(config: Config, folder: Path, record: Record) -> tuple[str | None, list[str]]:
    """The model's path, or None for a tiny one that its seed builds, and any notes on it."""
    if config.replay.model:
        return config.replay.model, [f"{config.replay.model} samples, as replay.model asks"]
    if config.mode != "train":
        return config.model.path, []
    versions, notes = record.versions, []
    if versions[1:]:
        notes.append(f"the weights of steps {versions[0]} to {versions[-1]} each played a part")
    step = max(versions, default=record.rows[0]["step"] - 1)
    saved = [one for one in list_checkpoints(folder) if one.state.warm_start_step is None]
    nearest = min(saved, key=lambda one: abs(one.state.step - step), default=None)
    if nearest and nearest.state.step == step:
        return str(nearest.model), notes
    if step == 0 and any(folder.glob("reference/*")):
        return str(folder / "reference"), notes
    if nearest is None:
        raise UserError(f"{folder} has no checkpoint: name the weights to use as replay.model")
    notes.append(
        f"the weights of step {step} played it and are not kept, so those of step "
        f"{nearest.state.step} sample"
    )
    return str(nearest.model), notes


def _warn_of_idle_overrides(asked: Config, played: Config, overrides: Sequence[str]) -> None:
    wanted, used = flatten(asked), flatten(played)
    for key in keys_of(overrides):
        if key in wanted and wanted[key] != used.get(key):
            _log.warning(
                "%s has no effect, since a replay keeps the run's own settings",
                key,
            )
