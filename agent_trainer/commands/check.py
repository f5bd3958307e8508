"""`mode=check`: validates, estimates and shows a run, and writes no run folder."""

import logging
import tempfile
from pathlib import Path

from agent_trainer import console
from agent_trainer.algo.advantages import state_keys
from agent_trainer.cluster.memory import device_bytes, estimate_bytes, evaluation_bytes
from agent_trainer.cluster.placement import check_installed
from agent_trainer.commands import reports
from agent_trainer.commands.finding import Found
from agent_trainer.commands.trial import try_tasks
from agent_trainer.config.schema import Config
from agent_trainer.data.conversations import ConversationSource
from agent_trainer.data.source import Source
from agent_trainer.data.task import Task
from agent_trainer.errors import UserError
from agent_trainer.gateway.guard import read_token
from agent_trainer.model.loading import choose_device, fetch_weights, load_model_config
from agent_trainer.session import Session
from agent_trainer.store.atomic import Staging
from agent_trainer.training.chat_setup import open_chat
from agent_trainer.training.first_weights import initial_model, named_model
from agent_trainer.training.start import Start, find_start
from agent_trainer.training.warm_start import Demonstrations, check_teacher, with_variant_sources
from agent_trainer.trajectory import Episode
from agent_trainer.user_code.faults import HookError

_OPENINGS = 8

_log = logging.getLogger(__name__)


async def run(session: Session, found: Found) -> None:
    config = session.config
    check_installed(config)
    if config.outside:
        read_token(config.gateway.host)
    start = find_start(config, found.folder, session.tasks)
    with tempfile.TemporaryDirectory() as scratch:
        staging = Staging(Path(scratch))
        path = await initial_model(config, session.tasks, staging.new_path(), start.checkpoint)
        await _describe(session, found.folder.path, path, start)
        await try_tasks(session, start, path, staging)
    console.say("\nThe config is valid. Nothing was trained.")


async def _describe(session: Session, folder: Path, path: str, start: Start) -> None:
    config, architecture = session.config, load_model_config(path)
    _, chat = open_chat(config, start.chat_folder(path))
    session.model.chat = chat
    if config.check.fetch_model and not Path(path).is_dir():
        console.say(f"The model is in {fetch_weights(path)}. Jobs can set HF_HUB_OFFLINE=1.")
    for key, frozen in session.frozen_configs.items():
        if frozen.sampler.backend != "api":
            _describe_helper(key.rpartition(".")[2], frozen)
    episodes = {
        s.task.name: await _example(config, s) for s in with_variant_sources(session.sources)
    }
    if data := config.warm_start.data:
        source = ConversationSource(data, chat, config.rollout.max_context_tokens, config.run.seed)
        [episodes["warm_start.data"]] = (await source.group(0)).episodes
    on_gpu = bool(config.check.device_gb) or choose_device("auto").type == "cuda"
    prompt = max(
        (len(one.turns[0].prompt_ids) for one in episodes.values() if one.turns), default=None
    )
    memory = estimate_bytes(config, architecture, session.algorithm.loads_reference, on_gpu, prompt)
    for_eval = evaluation_bytes(config, architecture, on_gpu=on_gpu)
    reports.check_summary(config, folder, episodes, memory, for_eval)
    _warn_if_too_large(config, sum(memory.values()))


def _describe_helper(role: str, config: Config) -> None:
    path = named_model(str(config.model.path))
    size = evaluation_bytes(config, load_model_config(path))
    console.say(f"Memory for the {role}, on the first device: about {size / 1e9:.1f} GB more")
    if config.check.fetch_model and not Path(path).is_dir():
        console.say(f"The {role} is in {fetch_weights(path)}.")


async def _example(config: Config, source: Source) -> Episode:
    task = source.task
    [episode] = (await Demonstrations(source, "rl").group(0)).episodes
    if episode.failed:
        raise UserError(f"the first episode of {task.name} failed: {episode.error}")
    if config.warm_start.steps and task._warms_up and not config.warm_start.data:
        check_teacher(episode.turns, task.limits.max_reply_tokens)
    await _open_again_and_again(task)
    if config.algo.gigpo:
        state_keys(episode)
    return episode


async def _open_again_and_again(task: Task) -> None:
    """Warns if one problem does not always begin the same way. That takes no model."""
    problem = task.problems.training(0)
    count = min(task.limits.episodes_per_group, _OPENINGS)
    try:
        task._expect_one_problem({await task.opening(problem) for _ in range(count)})
    except HookError as fault:
        raise UserError(
            f"the first problem of {task.name} does not start again: {fault}"
        ) from fault


def _warn_if_too_large(config: Config, needed: float) -> None:
    if config.check.device_gb:
        owner, available = "a device", config.check.device_gb * 1e9
    else:
        device = choose_device("auto")
        owner, available = f"this machine's {device}", device_bytes(device)
        if device.type == "cpu" and config.cluster.address is None:
            needed *= config.cluster.learners  # They share this machine's memory.
    if needed > available:
        _log.warning(
            "%s has only %.0f GB. To train, use more GPUs (cluster.learners), model.lora.rank, "
            "learner.recompute_activations=true or a lower learner.micro_batch_tokens. "
            "If the job runs elsewhere, give that device's memory as check.device_gb",
            owner,
            available / 1e9,
        )
