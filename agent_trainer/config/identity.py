"""Which settings make a run the run that it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_trainer.schema import Config, flatten
from agent_trainer.seeds import derive_seed

# These may change between one start of a run and the next: they alter rounding at most.
_FREE = (
    "run.",
    "model.device",
    "rollout.max_concurrent_episodes",
    "rollout.env_timeout_seconds",
    "rollout.task_timeout_seconds",
    "learner.",
    "sampler.",
    "cluster.",
    "gateway.",
    "collect.",
    "skill.placebo",
    "skill.executor.base_url",
    "skill.teacher.base_url",
    "eval.",
    "log.",
    "check.",
)
_BOUND = ("run.seed", "run.fork_from", "gateway.collection")


def training_settings(config: Config | Mapping[str, Any]) -> dict[str, Any]:
    flat = flatten(config)
    del flat["mode"]
    return {key: flat[key] for key in sorted(flat) if key in _BOUND or not key.startswith(_FREE)}


def evaluation_settings(config: Config | Mapping[str, Any]) -> dict[str, Any]:
    """What decides the result of `mode=eval` or `mode=collect`."""
    flat = flatten(config)
    decisive = [
        key for key in flat if key.startswith(("env.", "tasks.", "model.", "rollout.", "skill."))
    ]
    keys = [key for key in decisive if not key.startswith(_FREE)]
    own: tuple[str, ...] = ("eval.", "skill.placebo")
    if flat["mode"] == "collect":
        own = ("eval.agent", "filter.", "challenger.", "collect.", "gateway.collection")
    keys += [key for key in flat if key.startswith(own)]
    return {key: flat.get(key) for key in ("mode", "run.seed", "sampler.base_url", *keys)}


def training_folder(config: Config) -> Path:
    if config.run.dir:
        return Path(config.run.dir).expanduser().resolve()
    return Path("runs", f"{config.run.name}-{digest(training_settings(config))}").resolve()


def digest(settings: Mapping[str, Any]) -> str:
    return f"{derive_seed(repr(sorted(_given(settings).items()))):016x}"[-8:]


def differences(
    old: Mapping[str, Any], new: Mapping[str, Any], within: tuple[str, ...] = ("",)
) -> str:
    """The changed keys under the given prefixes, for a message; empty if there are none."""
    old, new = _given(old), _given(new)
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in sorted({*old, *new})}
    changes = [
        f"{key} was {was}, now {now}"
        for key, (was, now) in pairs.items()
        if key.startswith(within) and was != now
    ]
    return "; ".join(changes[:4]) + (f"; and {len(changes) - 4} more" if changes[4:] else "")


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Null counts as absent, so a key that a later release adds as null moves no run's folder.

    Not so where the user's own code or template takes it, and may have another default.
    """
    theirs = ["model.template_args."] + [
        key.removesuffix("id")
        for key, value in settings.items()
        if key.endswith(("env.id", ".env_args.id")) and not str(value).startswith("agent_trainer/")
    ]
    return {k: v for k, v in settings.items() if v is not None or k.startswith(tuple(theirs))}
