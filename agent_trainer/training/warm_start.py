"""Supervised steps on a teacher or on given conversations, through the same learner as RL."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from agent_trainer import console, pause
from agent_trainer.algo.schedules import warm_start_lr_share
from agent_trainer.chat.template import Chat
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import Config
from agent_trainer.data.buffer import Buffer, Feed, describe_failures, open_buffer
from agent_trainer.data.conversations import ConversationSource
from agent_trainer.data.source import Source
from agent_trainer.data.state import BufferState
from agent_trainer.data.supply import Rules
from agent_trainer.errors import UserError
from agent_trainer.seeds import derive_seed
from agent_trainer.store.checkpoints import Checkpoint
from agent_trainer.training.saver import Saver
from agent_trainer.training.scoring import samples_of
from agent_trainer.trajectory import Group, Sample, Turn, episodes_of

_log = logging.getLogger(__name__)
_MAX_SILENT_SECONDS = 60  # A log file has no progress bar.
_MIN_SECONDS_BETWEEN_SAVES = 60.0
_TIME_PER_SAVING_TIME = 20  # So that saving takes at most a twentieth of the time.


async def warm_start(
    config: Config,
    sources: list[Source],
    chat: Chat,
    worker: WorkerHandle,
    saver: Saver,
    resumed: Checkpoint | None,
) -> None:
    """Runs the supervised steps, on `warm_start.data` or else equally on each task's teacher."""
    steps = config.warm_start.steps
    done = (resumed.state.warm_start_step or 0) if resumed else 0
    if resumed:
        await worker.call(Worker.restore_learner, resumed.folder)
    teachers = [source for source in with_variant_sources(sources) if source.task._warms_up]
    feeds = {source.task.name: Feed(Demonstrations(source)) for source in teachers}
    limits = {source.task.name: source.task.limits.max_reply_tokens for source in teachers}
    if data := config.warm_start.data:
        source = ConversationSource(data, chat, config.rollout.max_context_tokens, config.run.seed)
        feeds = {"warm_start.data": Feed(source)}
    rules = Rules(config.warm_start.episodes_per_step, steps)
    state = BufferState.read(resumed.folder) if resumed else BufferState()
    async with open_buffer(feeds, rules, state, done) as buffer:
        await _imitate(config, buffer, worker, saver, limits, done)


@dataclass(frozen=True)
class Demonstrations:
    """Makes groups of one demonstration each, which no model samples."""

    source: Source
    stream: str = "warm start"

    async def group(self, index: int) -> Group:
        task, name = self.source.task, f"{self.source.task.prefix}{index}"
        problem, seed = (
            task.problems.training(index, self.stream),
            derive_seed(task.seed, self.stream, index, 0),
        )
        return Group(
            name, task.name, (await self.source.demonstration(f"{name}-0", problem, seed),)
        )


def with_variant_sources(sources: list[Source]) -> list[Source]:
    """The sources, plus a default `Source` for each task variant that they have opened."""
    return [*sources, *(Source(variant) for source in sources for variant in source.task._variants)]


async def _imitate(
    config: Config,
    buffer: Buffer,
    worker: WorkerHandle,
    saver: Saver,
    limits: dict[str, int],
    done: int,
) -> None:
    steps, next_save = config.warm_start.steps, time.monotonic() + _MIN_SECONDS_BETWEEN_SAVES
    last_line = time.monotonic()
    with console.progress("warm start", steps, done) as advance:
        for step in range(done + 1, steps + 1):
            samples = _samples(limits, (await buffer.take()).groups)
            lr = config.warm_start.lr * warm_start_lr_share(step, steps)
            with buffer.changing_weights(step):
                metrics = await worker.call(Worker.imitate, samples, lr)
            if metrics["grad_norm"] is None:
                _log.warning("warm start step %d was skipped: its gradient is not finite", step)
            now, pausing = time.monotonic(), pause.requested.is_set()
            if step % max(1, steps // 5) == 0 or now - last_line > _MAX_SILENT_SECONDS:
                console.say(f"warm start {step}/{steps}  loss {metrics['loss']:.4f}")
                last_line = now
            if pausing or (config.run.save_every and now > next_save):
                await saver.save(0, buffer.state, warm_start_step=step)
                wait = _TIME_PER_SAVING_TIME * (time.monotonic() - now)
                next_save = now + max(_MIN_SECONDS_BETWEEN_SAVES, wait)
            if pausing:
                raise pause.Paused
            advance()


def _samples(limits: dict[str, int], groups: list[Group]) -> list[Sample]:
    """Checks demonstrations and makes samples of them. `limits` holds reply limits by task."""
    if failures := describe_failures(episodes_of(groups)):
        _log.warning("warm start: %s", failures)
    samples = []
    for group in groups:
        for episode in group.completed:
            if group.task in limits:
                check_teacher(episode.turns, limits[group.task])
            samples += samples_of(episode)
    return samples


def check_teacher(turns: Sequence[Turn], max_reply_tokens: int) -> None:
    """Refuse to teach replies that would count as malformed, or be cut off, in RL."""
    for turn in turns:
        if turn.action is None:
            raise UserError(
                f"teacher() gave a reply with no valid action, {turn.output[-120:]!r}: the "
                "environment must accept it, and unless rollout.reply_format=raw it must be "
                "<think>...</think><answer>...</answer>. With rollout.require_think=false, the "
                "answer alone is enough"
            )
        if len(turn.reply_ids) > max_reply_tokens:
            raise UserError(
                f"a reply of the teacher takes {len(turn.reply_ids)} tokens, so the model's would "
                f"be cut off: raise rollout.max_reply_tokens from {max_reply_tokens}"
            )
