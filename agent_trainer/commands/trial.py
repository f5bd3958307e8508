"""The part of `mode=check` that samples a few replies from the real model, and judges them."""

import logging
import math

from agent_trainer import console
from agent_trainer.cluster.memory import device_bytes, evaluation_bytes
from agent_trainer.concurrency import together
from agent_trainer.config.schema import Config
from agent_trainer.data.buffer import describe_failures
from agent_trainer.errors import UserError
from agent_trainer.model.loading import choose_device, load_model_config, weights_are_at_hand
from agent_trainer.session import Session, in_this_process, sampling
from agent_trainer.store.atomic import Staging
from agent_trainer.training.first_weights import named_model
from agent_trainer.training.start import Start
from agent_trainer.trajectory import Episode, Group, episodes_of

_PROBLEMS = 2
_SHOWN_CHARACTERS = 400

_log = logging.getLogger(__name__)


async def try_tasks(session: Session, start: Start, path: str, staging: Staging) -> None:
    """Samples, prints and checks a few episodes of each task. `path` holds the initial weights."""
    sampler = {"backend": "native", "tensor_parallel": 1}
    device = session.config.model.device.replace("cuda", "auto")  # A login node may have no GPU.
    config = in_this_process(session.config, sampler=sampler, model={"device": device})
    if start.rl_checkpoint:
        path = str(start.rl_checkpoint.model)
    if reason := _why_not(session, config, start, path):
        console.say(f"\nNo reply was sampled, because {reason}.")
        return
    console.say()
    count = config.check.episodes
    async with sampling(config, session.model, path, staging), session.frozen_models(staging):
        for source in session.sources:
            task, problems = source.task, range(min(_PROBLEMS, count))
            task.limits = task.limits.model_copy(
                update={"episodes_per_group": math.ceil(count / len(problems))}
            )
            groups = await together(map(source.group, problems))
            _show(task.name, groups, count)
            _judge(task.name, episodes_of(groups))


def _why_not(session: Session, config: Config, start: Start, path: str) -> str | None:
    if not config.check.episodes:
        return "check.episodes is 0"
    if not session.sources:
        return "outside agents play all of this run's tasks"
    if config.warm_start.steps and not start.rl_checkpoint:
        return "the model has not had its warm start yet"
    frozen = (one for one in session.frozen_configs.values() if one.sampler.backend != "api")
    models = [(path, config), *((named_model(str(one.model.path)), one) for one in frozen)]
    for name, _ in models:
        if not weights_are_at_hand(name):
            return (
                f"the weights of {name} are not on this machine. check.fetch_model=true gets them"
            )
    needed = sum(
        evaluation_bytes(one, load_model_config(name), config.check.episodes)
        for name, one in models
    )
    device = choose_device(config.model.device)
    if needed > (available := device_bytes(device) * (0.5 if device.type == "cpu" else 1)):
        return f"that takes {needed / 1e9:.0f} GB, and the {device} can spare {available / 1e9:.0f}"
    return None


def _show(task: str, groups: list[Group], count: int) -> None:
    for episode in episodes_of(groups)[:count]:
        parts: dict[str, float] = {}
        for name, value in (
            part for turn in episode.turns for part in turn.reward_breakdown.items()
        ):
            parts[name] = parts.get(name, 0.0) + value
        named = ", ".join(f"{name} {value:+g}" for name, value in parts.items())
        result = (
            f"failed: {episode.error}" if episode.failed else f"reward {episode.score:+g} ({named})"
        )
        console.say(f"\n--- sampled from {task}, problem {episode.problem_id}: {result} ---")
        replies = [turn.output for turn in episode.turns]
        if len(replies) > 3:
            replies[2:-1] = [f"[{len(replies) - 3} more turn(s)]"]
        for reply in replies:
            console.say(
                reply if len(reply) <= _SHOWN_CHARACTERS else f"{reply[:_SHOWN_CHARACTERS]} […]"
            )


def _judge(task: str, episodes: list[Episode]) -> None:
    completed = [episode for episode in episodes if not episode.failed]
    turns = [turn for episode in completed for turn in episode.turns]
    if failures := describe_failures(episodes):
        if not completed:
            raise UserError(f"the model cannot play {task}. {failures}")
        _log.warning("in %s, %s", task, failures)
    if turns and all(turn.action is None for turn in turns):
        _log.warning(
            "none of the %d replies of %s parses as an action. The prompt must ask for the format "
            "that rollout.reply_format and rollout.require_think expect",
            *(len(turns), task),
        )
    if turns and all(turn.finish_reason == "length" for turn in turns):
        _log.warning(
            "every reply of %s was cut off: raise rollout.max_reply_tokens, unless that is meant",
            task,
        )
    returns = {(e.problem_id, e.score, *e.role_returns.items()) for e in completed}
    problems = {episode.problem_id for episode in completed}
    if len(completed) > len(problems) and len(returns) == len(problems):
        scores = ", ".join(f"{score:g}" for score in sorted({e.score for e in completed}))
        _log.warning(
            "the rewards of %s are equal within each problem (%s), and RL learns only from rewards "
            "that differ. Sample more with check.episodes, or make the task easier or the reward "
            "finer",
            *(task, scores),
        )
