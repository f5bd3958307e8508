"""Schedules of learning rates and task weights. Steps count from 1."""

import math

from agent_trainer.config.kinds import Schedule
from agent_trainer.config.schema import OptimConfig, TaskConfig


def lr_share(step: int, config: OptimConfig) -> float:
    """The learning rate at this step, as a share of the peak rate.

    It does not depend on `run.steps`, so extending a run causes no jump.
    """
    if step <= config.warmup_steps:
        return step / config.warmup_steps
    progress = (step - config.warmup_steps - 1) / config.decay_steps
    return _between(1, config.final_lr_share, config.schedule, progress)


def task_weight(task: TaskConfig, step: int) -> float:
    return _between(task.weight, task.last_weight, task.schedule, step / task.schedule_steps)


def _between(start: float, end: float, schedule: Schedule, progress: float) -> float:
    progress = min(1.0, progress)
    left = {
        "constant": 1.0,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return end + (start - end) * left[schedule]


def warm_start_lr_share(step: int, steps: int) -> float:
    """The share of the peak rate: it rises over the first 2%, and falls over the second half."""
    return min(1.0, step / (0.02 * steps), 2 * (steps - step + 1) / steps)
