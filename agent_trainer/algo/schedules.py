"""Learning-rate schedules, as shares of the peak rate. Steps count from 1."""

import math

from agent_trainer.schema import OptimConfig


def lr_share(step: int, config: OptimConfig) -> float:
    """It does not depend on `run.steps`, so extending a run causes no jump."""
    if step <= config.warmup_steps:
        return step / config.warmup_steps
    progress = min(1.0, (step - config.warmup_steps - 1) / config.decay_steps)
    left = {
        "constant": 1.0,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return config.final_lr_share + (1 - config.final_lr_share) * left[config.schedule]


def warm_start_lr_share(step: int, steps: int) -> float:
    """Up over the first 2%, flat, then down over the second half."""
    return min(1.0, step / (0.02 * steps), 2 * (steps - step + 1) / steps)
