"""`mode=check`: everything but loading weights and writing the run folder."""

import logging
import tempfile
from pathlib import Path

from agent_trainer import console
from agent_trainer.cluster.placement import check_installed
from agent_trainer.config import identity
from agent_trainer.errors import UserError
from agent_trainer.gateway.guard import read_token
from agent_trainer.model.loading import choose_device, fetch_weights, load_model_config
from agent_trainer.modes.memory import device_bytes, estimate_bytes, evaluation_bytes
from agent_trainer.modes.warm_start import check_teacher, demonstrations
from agent_trainer.parts import origin
from agent_trainer.parts.conversations import ConversationSource
from agent_trainer.parts.roles import helper_configs
from agent_trainer.parts.task import Task, with_proposers
from agent_trainer.record import reports
from agent_trainer.rollout.chat import Chat
from agent_trainer.schema import Config
from agent_trainer.scoring import state_keys
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.trajectory import Episode

_log = logging.getLogger(__name__)


async def check(config: Config, tasks: list[Task]) -> Path:
    check_installed(config)
    if config.outside:
        read_token(config.gateway.host)
    folder = identity.training_folder(config)
    start = origin.find_start(config, RunFolder(folder), tasks)
    with tempfile.TemporaryDirectory() as scratch:
        path = await origin.initial_model(config, tasks, Path(scratch), start.checkpoint)
        _, chat = origin.open_chat(config, path)
        architecture = load_model_config(path)
        if config.check.fetch_model and not Path(path).is_dir():
            console.say(f"The model is in {fetch_weights(path)}. Jobs can set HF_HUB_OFFLINE=1.")
    for role, own in helper_configs(config).items():
        if own.sampler.backend != "api":
            _describe_helper(role, own)
    episodes = {task.name: await _example(config, task, chat) for task in with_proposers(tasks)}
    if data := config.warm_start.data:
        source = ConversationSource(data, chat, config.rollout.max_context_tokens, config.run.seed)
        [episodes["warm_start.data"]] = (await source.group(0)).episodes
    memory = estimate_bytes(config, architecture)
    reports.check_summary(config, folder, episodes, memory, evaluation_bytes(config, architecture))
    _warn_if_too_large(config, sum(memory.values()))
    return folder


def _describe_helper(role: str, config: Config) -> None:
    path = origin.named_model(str(config.model.path))
    size = evaluation_bytes(config, load_model_config(path))
    console.say(f"Memory for the {role}, on the first device: about {size / 1e9:.1f} GB more")
    if config.check.fetch_model and not Path(path).is_dir():
        console.say(f"The {role} is in {fetch_weights(path)}.")


async def _example(config: Config, task: Task, chat: Chat) -> Episode:
    [episode] = (await demonstrations(config, task, chat, "rl").group(0)).episodes
    if episode.failed:
        raise UserError(f"the first episode of {task.name} failed: {episode.error}")
    if config.warm_start.steps and task.warms_up and not config.warm_start.data:
        check_teacher(episode.turns, task.own.rollout.max_reply_tokens)
    if config.algo.gigpo:
        state_keys(episode)
    return episode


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
