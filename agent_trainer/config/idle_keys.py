"""Warnings for overrides that have no effect under the run's other settings."""

import logging
from collections.abc import Iterator, Sequence

from agent_trainer.config.overrides import keys_of
from agent_trainer.config.schema import Config
from agent_trainer.config.schema.algo import LOSSES
from agent_trainer.config.schema.rollout import EpisodeConfig

_Idle = tuple[str, Sequence[str]]  # What the run lacks, and the keys that do nothing without it.

_log = logging.getLogger(__name__)


def warn_of_idle_overrides(config: Config, overrides: Sequence[str]) -> None:
    """Warns of overrides that have no effect. They are no error, since a sweep may set them."""
    rules = (_episodes, _modes, _model, _filter, _loss, _training)
    idle = [(name, lack) for rule in rules for lack, names in rule(config) for name in names]
    for key in dict.fromkeys(keys_of(overrides)):
        lacking = [lack for name, lack in idle if key == name or key.startswith(f"{name}.")]
        if lacking:
            _log.warning("%s has no effect without %s", key, lacking[0])
        if _every_task_overrides(key, config):
            _log.warning("%s has no effect, as each task has its own: set tasks.NAME.%s", key, key)


def _episodes(config: Config) -> Iterator[_Idle]:
    local = (config.mix[name] for name in config.local)
    gym = [task.rollout for task in local if task.env_args.id != "dataset"]
    if not any(rollout.reply_format == "answer" for rollout in gym):
        yield "an environment with rollout.reply_format=answer", ["rollout.require_think"]
    if not gym:
        names = ("reply_format", "history_turns", "format_penalty", "short_think_penalty")
        yield "a gymnasium environment", [f"rollout.{name}" for name in names]
    has_opponents = any(rollout.opponent or rollout.eval_opponents for rollout in gym)
    if config.mode == "eval" and config.eval.temperature == 0 and not has_opponents:
        yield "training or a collection: set eval.temperature", ["rollout.temperature"]


def _modes(config: Config) -> Iterator[_Idle]:
    if config.mode == "collect":
        yield "an evaluation: set rollout.temperature", ["eval.temperature"]
    if config.mode == "collect" and not config.outside:
        yield "training", ["rollout.oversampling"]
    if not config.outside:
        yield "an outside task", ["gateway.collection"]


def _model(config: Config) -> Iterator[_Idle]:
    if not config.model.lora.rank:
        yield "model.lora.rank", ["model.lora.alpha", "model.lora.adapter_only"]
    if config.sampler.backend == "api":
        names = ["model.template_args", "model.chat_template"]
        yield "a local model, since an API applies its own template", names
    if config.trains and config.model.path:
        yield "model.path=null", ["model.tiny"]


def _filter(config: Config) -> Iterator[_Idle]:
    strategy = config.filter.strategy
    if strategy == "none":
        yield "a filter.strategy", ["filter.score", "filter.prefer"]
    if strategy == "none" and not config.filter.resample_rounds:
        yield "a filter.strategy or filter.resample_rounds", ["filter.scale_advantages"]
    if strategy not in ("top_p", "min_p"):
        yield "top_p or min_p", ["filter.softmax"]


def _loss(config: Config) -> Iterator[_Idle]:
    algo = config.algo
    if config.applied_correction.level == "none":
        yield "a correction.level", ["correction.bounds"]
    if algo.surrogate not in LOSSES:  # The user's own loss may read any `algo` key.
        return
    if algo.surrogate not in ("clipped", "gspo"):
        yield "a loss that clips below", ["algo.clip_low"]
    if algo.surrogate in ("sapo", "opsd"):
        yield "a surrogate that clips", ["algo.clip_high"]
    if algo.surrogate != "sapo":
        yield "algo.surrogate=sapo", ["algo.sapo_tau"]
    # In a batch's first optimizer step, the ratio to the old policy is exactly 1.
    if algo.epochs == 1 and algo.minibatch_episodes is None:
        yield (
            "several optimizer steps for each batch: set algo.minibatch_episodes or algo.epochs",
            ["algo.clip_low", "algo.clip_high", "algo.sapo_tau"],
        )


def _training(config: Config) -> Iterator[_Idle]:
    if config.algo.critic is None:
        yield "algo=ppo", ["optim.critic_lr"]
    if config.optim.schedule == "constant":
        yield "a schedule", ["optim.decay_steps", "optim.final_lr_share"]
    if not config.warm_start.steps:
        names = ("lr", "episodes_per_step", "random_action_share")
        yield "warm_start.steps", [f"warm_start.{name}" for name in names]
    if not config.diagnostics.information_every:
        keys = ["diagnostics.information_pairs", "diagnostics.information_turns"]
        yield "diagnostics.information_every", keys
    if not config.diagnostics.gradients_every:
        yield "diagnostics.gradients_every", ["diagnostics.gradient_buckets"]


def _every_task_overrides(key: str, config: Config) -> bool:
    section, _, name = key.partition(".")
    if section != "rollout" or name not in EpisodeConfig.model_fields:
        return False
    if name == "max_context_tokens":  # The run's own value also sizes the sampler.
        return False
    own_values = [getattr(task.rollout, name) for task in config.mix.values()]
    return getattr(config.rollout, name) not in own_values
