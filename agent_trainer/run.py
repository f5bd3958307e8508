"""Builds the parts from the config and runs one of the modes."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from agent_trainer import console, identity, origin, reports
from agent_trainer.check import check
from agent_trainer.cluster.placement import WorkerHandle, place_workers
from agent_trainer.cluster.worker import Worker
from agent_trainer.evaluation import Evaluation
from agent_trainer.evaluation_plan import plan_evaluation, refuse_to_overwrite
from agent_trainer.loop import train
from agent_trainer.model.loading import empty_model, load_model_config
from agent_trainer.recorder import Recorder
from agent_trainer.rollout.agents import AgentFactory, Baseline, ModelAgent
from agent_trainer.rollout.chat import Chat
from agent_trainer.rollout.env_host import Env
from agent_trainer.sampler.interface import QueuedSampler
from agent_trainer.saver import Saver, prune
from agent_trainer.schema import Config
from agent_trainer.sources.buffer import Buffer, BufferState
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.store.wandb_log import open_wandb
from agent_trainer.task import Task, open_task
from agent_trainer.warm_start import warm_start

_log = logging.getLogger(__name__)


def run(config: Config) -> Path:
    """Train, evaluate or check, as `config.mode` says. Returns the run folder."""
    mode = {"train": _train, "eval": _evaluate, "check": check}[config.mode]

    async def main() -> Path:
        async with open_task(config) as task:
            return await mode(config, task)

    with console.showing_warnings():
        return asyncio.run(main())


async def _train(config: Config, task: Task) -> Path:
    folder = RunFolder(identity.training_folder(config))
    with folder.locked():
        start = origin.find_start(config, folder, task)
        if start.on_record and start.step >= config.run.steps:
            console.say(f"This run is at step {start.step}. A higher run.steps extends it.")
            prune(folder)  # In case it was killed just after its last save.
        else:
            await _train_from(config, task, folder, start)
        reports.training_summary(config, folder)
    return folder.path


async def _train_from(config: Config, task: Task, folder: RunFolder, start: origin.Start) -> None:
    console.say(f"Run folder: {reports.shown(folder.path)}")
    if start.checkpoint:
        verb = "Resuming" if start.own else "Forking"
        console.say(f"{verb} from {reports.shown(start.checkpoint.folder)}")
    path = await origin.initial_model(config, task, folder.staging.new_path(), start.checkpoint)
    tokenizer, chat = origin.open_chat(config, path)
    settings = config.model_dump(mode="json")

    async with AsyncExitStack() as stack:
        worker = await stack.enter_async_context(place_workers(config, folder.staging.new_path()))
        wandb = stack.enter_context(open_wandb(config.log, folder.path, settings))
        await _load(config, worker, path)
        folder.write_config(settings)
        saver = Saver(config, folder, worker, tokenizer, task.problems.split)
        if not start.rl_checkpoint:
            await warm_start(config, task.demonstrations(chat), worker, saver, start.checkpoint)
        state = await _begin_rl(folder, worker, saver, start)
        folder.rewind(start.step if start.on_record else -1)

        agent = _model_agents(config, worker, chat)
        source = task.source(agent(config.rollout.temperature))
        buffer = Buffer(
            source, config.rollout.groups_per_step, state, config.filter.resample_rounds
        )
        evaluator = task.evaluator(agent(config.eval.temperature))
        with console.progress("training", config.run.steps, start.step) as advance:
            recorder = Recorder(config, folder, worker, evaluator, saver, wandb, advance)
            if not start.on_record:
                worth_saving = bool(start.checkpoint or config.warm_start.steps)
                await recorder.record_start(start.step, state, worth_saving)
            await train(config, buffer, worker, recorder, start.step)


async def _begin_rl(
    folder: RunFolder, worker: WorkerHandle, saver: Saver, start: origin.Start
) -> BufferState:
    checkpoint = start.rl_checkpoint
    await saver.set_reference(checkpoint.reference if checkpoint else None)
    await worker.call(Worker.begin_rl, folder.reference)
    if checkpoint:
        await worker.call(Worker.restore_learner, checkpoint.folder)
    await worker.call(Worker.publish, start.step)
    return BufferState(**checkpoint.state.buffer) if checkpoint else BufferState()


async def _evaluate(config: Config, task: Task) -> Path:
    config, folder = plan_evaluation(config, task.problems)
    settings = config.model_dump(mode="json")
    with folder.locked(), open_wandb(config.log, folder.path, settings) as wandb:
        refuse_to_overwrite(config, folder)
        evaluation = await _play_evaluation(config, task, folder)
        metrics = {"step": 0, **evaluation.metrics}
        folder.write_config(settings)
        folder.rewind(-1)
        lines = trajectory_lines(0, evaluation.groups, TrainingNotes(), config.log.token_ids)
        folder.write_turns("eval", 0, lines)
        folder.append_metrics(metrics)
        wandb.log(metrics, evaluation.episodes)
    reports.evaluation_summary(config, folder, metrics)
    return folder.path


async def _play_evaluation(config: Config, task: Task, folder: RunFolder) -> Evaluation:
    if config.eval.agent != "model":
        return await task.evaluator(partial(Baseline, config.eval.agent)).run(0)
    path = await origin.initial_model(config, task, folder.staging.new_path())
    if config.model.path:
        console.say(f"Evaluating {reports.shown(Path(path))}")
    _, chat = origin.open_chat(config, path)
    async with place_workers(config, folder.staging.new_path()) as worker:
        await _load(config, worker, path)
        agent = _model_agents(config, worker, chat)(config.eval.temperature)
        return await task.evaluator(agent).run(0)


async def _load(config: Config, worker: WorkerHandle, path: str) -> None:
    parameters = empty_model(load_model_config(path)).num_parameters()
    device, no_trees = await worker.call(Worker.load, config, path)
    count = config.cluster.learners
    where = device if count == 1 else f"{count} x {device}"
    console.say(f"Model: {parameters / 1e6:,.2f}M parameters on {where}")
    if no_trees:
        _log.warning(
            "this model runs on plain rows and shares no prefixes, which is slower: %s", no_trees
        )
    if config.mode == "train" and config.model.tiny and parameters > 2e7 and config.optim.lr > 1e-4:
        _log.warning(
            "model.path keeps the learning rates of model=tiny, which are too high for a model of "
            "this size: start from experiment=pomdp_smollm2, or set optim.lr and warm_start.lr"
        )
    if config.run.deterministic and config.sampler.backend == "vllm":
        _log.warning("vLLM batches by timing, so run.deterministic cannot make this run repeatable")


def _model_agents(config: Config, worker: WorkerHandle, chat: Chat) -> Callable[..., AgentFactory]:
    """By temperature. An episode keeps to one engine, where its keys and values are."""
    engines = range(0, config.cluster.learners, config.sampler.tensor_parallel)
    samplers = [QueuedSampler(partial(worker.advance, index)) for index in engines]

    def agent(temperature: float, env: Env, system_prompt: str, seed: int) -> ModelAgent:
        sampler = samplers[seed % len(samplers)]
        return ModelAgent(sampler, chat, config.rollout, temperature, env, system_prompt, seed)

    return partial(partial, agent)
