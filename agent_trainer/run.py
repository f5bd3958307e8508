"""Builds the parts from the config and runs one of the modes."""

import asyncio
import logging
import tempfile
from functools import partial
from pathlib import Path

from agent_trainer import console, identity, origin, reports
from agent_trainer.cluster.placement import WorkerHandle, place_worker
from agent_trainer.cluster.worker import Worker
from agent_trainer.errors import UserError
from agent_trainer.evaluation import Evaluation
from agent_trainer.loop import train
from agent_trainer.recorder import Recorder
from agent_trainer.rollout.agents import AgentFactory, Baseline, ModelAgent, StandIn
from agent_trainer.rollout.chat import Chat
from agent_trainer.rollout.episode import EpisodeRunner
from agent_trainer.sampler.interface import QueuedSampler
from agent_trainer.saver import Saver, prune
from agent_trainer.schema import Config
from agent_trainer.sources.buffer import Buffer, BufferState
from agent_trainer.store.checkpoints import Checkpoint, find_checkpoint
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.store.wandb_log import open_wandb
from agent_trainer.task import Task, open_task
from agent_trainer.warm_start import check_reply_lengths, warm_start

_log = logging.getLogger(__name__)

# The settings that shape a prompt, which a model should meet as it did in training.
_PROMPT_KEYS = ("env.prompt", "rollout.history_turns", "model.template_args")


def run(config: Config) -> Path:
    """Train, evaluate or check, as `config.mode` says. Returns the run folder."""

    async def main() -> Path:
        async with open_task(config) as task:
            return await {"train": _train, "eval": _evaluate, "check": _check}[config.mode](
                config, task
            )

    with console.showing_warnings():
        return asyncio.run(main())


async def _train(config: Config, task: Task) -> Path:
    folder = RunFolder(identity.training_folder(config))
    with folder.locked():
        if (stored := folder.read_config()) and stored["mode"] != "train":
            raise UserError(f"{folder.path} holds an evaluation: choose another run.dir")
        resumed = origin.checkpoint_to_resume(config, folder.path, task)
        if (
            resumed
            and resumed.state.warm_start_step is None
            and resumed.state.step >= config.run.steps
        ):
            console.say(f"This run is at step {resumed.state.step}. A higher run.steps extends it.")
            prune(folder, config.run)
        else:
            await _train_from(config, task, folder, resumed)
        reports.training_summary(config, folder)
    return folder.path


async def _train_from(
    config: Config, task: Task, folder: RunFolder, resumed: Checkpoint | None
) -> None:
    start = resumed or origin.checkpoint_to_fork(config)
    path = (
        str(start.model)
        if start
        else await origin.initial_model(config, task, folder.staging.new_path())
    )
    tokenizer, chat = origin.open_chat(config, path)
    console.say(f"Run folder: {reports.shown(folder.path)}")
    if start:
        console.say(f"{'Resuming' if resumed else 'Forking'} from {reports.shown(start.folder)}")
    in_rl = start if start and start.state.warm_start_step is None else None
    done = in_rl.state.step if in_rl else 0
    settings = config.model_dump(mode="json")
    folder.write_config(settings)
    folder.rewind(done if in_rl and resumed else -1)

    with place_worker(config) as worker, open_wandb(config.log, folder.path, settings) as wandb:
        await _load(config, worker, path)
        saver = Saver(config, folder, worker, tokenizer, task.problems.digest)
        if not in_rl and config.warm_start.steps:
            if start:
                await worker.call(Worker.restore_learner, start.folder)
            warmed = start.state.warm_start_step if start else 0
            await warm_start(config, task.demonstrations(chat), worker, saver, warmed or 0)
        await saver.set_reference(in_rl.reference if in_rl else None)
        await worker.call(Worker.begin_rl, folder.reference)
        if in_rl:
            await worker.call(Worker.restore_learner, in_rl.folder)
        await worker.call(Worker.publish, done)

        agent = partial(_model_agent, config, worker, chat)
        state = BufferState(**in_rl.state.buffer) if in_rl else BufferState()
        buffer = Buffer(
            task.source(agent(config.rollout.temperature)), config.rollout.groups_per_step, state
        )
        evaluator = task.evaluator(agent(config.eval.temperature))
        with console.progress("training", config.run.steps, done) as advance:
            recorder = Recorder(config, folder, worker, evaluator, saver, wandb, advance)
            if not (in_rl and resumed):
                await recorder.record_start(
                    done, state, worth_saving=bool(in_rl or config.warm_start.steps)
                )
            await train(config, buffer, worker, recorder, done)


async def _evaluate(config: Config, task: Task) -> Path:
    config, folder = _plan_evaluation(config)
    with folder.locked():
        settings = config.model_dump(mode="json")
        stored = folder.read_config()
        if stored and folder.read_metrics():
            old, new = identity.evaluation_settings(stored), identity.evaluation_settings(settings)
            if changes := identity.differences(old, new):
                raise UserError(
                    f"{folder.path} holds another evaluation ({changes}): choose a new run.dir"
                )
        evaluation = await _play_evaluation(config, task, folder)
        metrics = {"step": 0, **evaluation.metrics}
        folder.write_config(settings)
        folder.rewind(-1)
        folder.write_turns(
            "eval", 0, trajectory_lines(0, evaluation.groups, TrainingNotes(), config.log.token_ids)
        )
        folder.append_metrics(metrics)
        with open_wandb(config.log, folder.path, settings) as wandb:
            wandb.log(
                metrics, [episode for group in evaluation.groups for episode in group.completed]
            )
    reports.evaluation_summary(config, folder, metrics)
    return folder.path


def _plan_evaluation(config: Config) -> tuple[Config, RunFolder]:
    """Settle the model, and a folder that is never that of a training run."""
    trained = RunFolder(identity.training_folder(config))
    is_training_run = (trained.read_config() or {}).get("mode") == "train"
    if config.eval.agent == "model":
        path = origin.named_model(config.model.path) if config.model.path else None
        # A named model is evaluated as it is, unless run.dir points at a run to evaluate.
        if (
            is_training_run
            and (config.run.dir or not path)
            and not (path and find_checkpoint(Path(path)))
        ):
            latest = find_checkpoint(trained.path)
            path = str(latest.model) if latest else path
        config = config.model_copy(update={"model": config.model.model_copy(update={"path": path})})
    if config.run.dir and not is_training_run:
        return config, trained
    stem = trained.path.name if config.run.dir else config.run.name
    suffix = identity.digest(identity.evaluation_settings(config.model_dump(mode="json")))
    return config, RunFolder(trained.path.with_name(f"{stem}-eval-{suffix}"))


async def _play_evaluation(config: Config, task: Task, folder: RunFolder) -> Evaluation:
    if config.eval.agent != "model":
        return await task.evaluator(partial(Baseline, config.eval.agent)).run(0)
    path = await origin.initial_model(config, task, folder.staging.new_path())
    if not config.model.path:
        _log.warning("no run with these settings has a checkpoint, so this is an untrained model")
    else:
        console.say(f"Evaluating {reports.shown(Path(path))}")
    if checkpoint := find_checkpoint(Path(path)):
        now = identity.training_settings(config)
        if changes := identity.differences(checkpoint.state.settings, now, _PROMPT_KEYS):
            _log.warning("this model was trained on other prompts: %s", changes)
    _, chat = origin.open_chat(config, path)
    with place_worker(config) as worker:
        await _load(config, worker, path)
        return await task.evaluator(
            _model_agent(config, worker, chat, config.eval.temperature)
        ).run(0)


async def _check(config: Config, task: Task) -> Path:
    """Everything but loading weights and writing files."""
    folder = identity.training_folder(config)
    start = origin.checkpoint_to_resume(config, folder, task) or origin.checkpoint_to_fork(config)
    with tempfile.TemporaryDirectory() as scratch:
        path = (
            str(start.model) if start else await origin.initial_model(config, task, Path(scratch))
        )
        _, chat = origin.open_chat(config, path)
    host = task.runner.host
    two_turns = config.rollout.model_copy(update={"max_turns": min(2, config.rollout.max_turns)})
    agent = partial(StandIn, chat, config.rollout, host.abilities.methods)
    episode = await EpisodeRunner(host, two_turns, False).play(
        "check", task.problems.training(0), agent, 0
    )
    if episode.failed:
        raise UserError(f"the first episode failed: {episode.error}")
    if "teacher" in host.abilities.methods and config.warm_start.steps:
        check_reply_lengths(
            [turn.reply_ids for turn in episode.turns], config.rollout.max_reply_tokens
        )
    reports.check_summary(
        config,
        folder,
        episode,
        "the teacher's" if "teacher" in host.abilities.methods else "made up",
    )
    return folder


async def _load(config: Config, worker: WorkerHandle, path: str) -> None:
    parameters, device, no_trees = await worker.call(Worker.load, config, path)
    console.say(f"Model: {parameters / 1e6:,.2f}M parameters on {device}")
    if no_trees:
        _log.warning(
            "this model runs on plain rows and shares no prefixes, which is slower: %s", no_trees
        )
    if config.mode == "train" and config.model.tiny and parameters > 2e7 and config.optim.lr > 1e-4:
        _log.warning(
            "model.path keeps the learning rates of model=tiny, which are too high for a model of "
            "this size: start from experiment=pomdp_smollm2, or set optim.lr and warm_start.lr"
        )


def _model_agent(
    config: Config, worker: WorkerHandle, chat: Chat, temperature: float
) -> AgentFactory:
    sampler = QueuedSampler(lambda requests: worker.call(Worker.advance, requests))
    return partial(ModelAgent, sampler, chat, config.rollout, temperature)
