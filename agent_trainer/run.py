"""Builds the parts from the config and runs one of the modes."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path

from agent_trainer import console, identity, origin, reports
from agent_trainer.algo.schedules import task_weight
from agent_trainer.check import check
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.placement import place_workers
from agent_trainer.cluster.samplers import Samplers, sampler_pool
from agent_trainer.cluster.worker import Worker
from agent_trainer.collection import Progress, collect
from agent_trainer.evaluation import Evaluator
from agent_trainer.evaluation_plan import claim, plan_evaluation, refuse_other_results
from agent_trainer.gateway.server import open_gateway, serving
from agent_trainer.gateway.state import Gateway
from agent_trainer.loop import train
from agent_trainer.model.loading import empty_model, load_model_config
from agent_trainer.outside_record import OutsideRecord
from agent_trainer.recorder import Recorder
from agent_trainer.rollout.agents import AgentFactory, Baseline
from agent_trainer.sampler.api import ApiSampler
from agent_trainer.saver import Saver, prune
from agent_trainer.schema import Config
from agent_trainer.sources.buffer import Feed, open_buffer
from agent_trainer.sources.supply import Rules
from agent_trainer.store.journal import Journal
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.store.wandb_log import open_wandb
from agent_trainer.task import Task, open_tasks, splits
from agent_trainer.trajectory import episodes_of
from agent_trainer.warm_start import warm_start

Agents = Callable[[Task], AgentFactory]

_log = logging.getLogger(__name__)


def run(config: Config) -> Path:
    """Do what `config.mode` says. Returns the run folder."""
    mode = {"train": _train, "eval": _evaluate, "collect": _collect, "check": check}[config.mode]

    async def main() -> Path:
        async with open_tasks(config) as tasks:
            return await mode(config, tasks)

    with console.showing_warnings():
        return asyncio.run(main())


async def _train(config: Config, tasks: list[Task]) -> Path:
    folder = RunFolder(identity.training_folder(config))
    with folder.locked():
        start = origin.find_start(config, folder, tasks)
        if start.on_record and start.step >= config.run.steps:
            console.say(f"This run is at step {start.step}. A higher run.steps extends it.")
            prune(folder)  # In case it was killed just after its last save.
        else:
            await _train_from(config, tasks, folder, start)
        reports.training_summary(config, folder)
    return folder.path


async def _train_from(
    config: Config, tasks: list[Task], folder: RunFolder, start: origin.Start
) -> None:
    console.say(f"Run folder: {reports.shown(folder.path)}")
    if start.checkpoint:
        verb = "Resuming" if start.own else "Forking"
        console.say(f"{verb} from {reports.shown(start.checkpoint.folder)}")
    path = await origin.initial_model(config, tasks, folder.staging.new_path(), start.checkpoint)
    tokenizer, chat = origin.open_chat(config, path)
    settings, state = config.model_dump(mode="json"), start.buffer(set(config.mix))

    async with AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(open_gateway(config, folder.path))
        worker = await stack.enter_async_context(place_workers(config, folder.staging.new_path()))
        wandb = stack.enter_context(open_wandb(config.log, folder.path, settings))
        await _load(config, worker, path)
        folder.write_config(settings)
        saver = Saver(config, folder, worker, tokenizer, splits(tasks))
        if not start.rl_checkpoint:
            await warm_start(config, tasks, chat, worker, saver, start.checkpoint)
        await _begin_rl(folder, worker, saver, start)
        samplers = Samplers(config, worker, folder.reference, folder.staging.new_path())
        pool = stack.enter_context(closing(samplers.pool))
        await samplers.start(start.step)
        folder.rewind(start.step if start.on_record else -1)

        evaluator = Evaluator(config, tasks, lambda task: task.model_agent(pool, chat, True))
        advance = stack.enter_context(console.progress("training", config.run.steps, start.step))
        outside = OutsideRecord(config, folder, gateway, wandb)
        recorder = Recorder(config, folder, samplers, evaluator, outside, saver, wandb, advance)
        if not start.on_record:
            worth_saving = bool(start.checkpoint or config.warm_start.steps)
            await recorder.record_start(start.step, state, worth_saving)
        await stack.enter_async_context(serving(gateway, pool, chat, _vocabulary(path)))
        feeds = _feeds(config, tasks, lambda task: task.model_agent(pool, chat), gateway)
        async with open_buffer(feeds, Rules.of(config), state, start.step) as buffer:
            await train(config, buffer, worker, samplers, recorder, start.step)
        await outside.finish()


def _feeds(
    config: Config, tasks: list[Task], agent: Agents, gateway: Gateway | None
) -> dict[str, Feed]:
    sources = {task.name: task.source(agent(task)) for task in tasks}
    inboxes = gateway.inboxes if gateway else {}
    return {
        name: Feed(
            inboxes.get(name) or sources[name], partial(task_weight, own), own.rollout.oversampling
        )
        for name, own in config.mix.items()
    }


async def _begin_rl(
    folder: RunFolder, worker: WorkerHandle, saver: Saver, start: origin.Start
) -> None:
    checkpoint = start.rl_checkpoint
    await saver.set_reference(checkpoint.reference if checkpoint else None)
    await worker.call(Worker.begin_rl, folder.reference)
    if checkpoint:
        await worker.call(Worker.restore_learner, checkpoint.folder)


async def _evaluate(config: Config, tasks: list[Task]) -> Path:
    config, folder = plan_evaluation(config, tasks)
    with folder.locked():
        if claim(config, folder, tasks):
            await _play_evaluation(config, tasks, folder)
        else:
            console.say(
                f"This evaluation is done. Remove {reports.shown(folder.path)} to repeat it."
            )
        reports.evaluation_summary(config, folder)
    return folder.path


async def _play_evaluation(config: Config, tasks: list[Task], folder: RunFolder) -> None:
    with open_wandb(config.log, folder.path, config.model_dump(mode="json")) as wandb:
        journal = Journal(folder.progress)
        if journal.episodes:
            console.say(f"Resuming after {len(journal.episodes)} finished episode(s)")
        async with _frozen_agents(config, tasks, folder) as agent:
            evaluation = await Evaluator(config, tasks, agent, journal).run(0)
        metrics = {"step": 0, **evaluation.metrics}
        folder.rewind(-1)
        lines = trajectory_lines(0, evaluation.groups, TrainingNotes(), config.log.token_ids)
        folder.write_turns("eval", 0, lines)
        folder.append_metrics(metrics)
        if not metrics["eval/failed_episodes"]:  # Or else the same command tries those again.
            folder.progress.unlink()
        wandb.log(metrics, episodes_of(evaluation.groups))


async def _collect(config: Config, tasks: list[Task]) -> Path:
    config, folder = plan_evaluation(config, tasks)
    with folder.locked():
        refuse_other_results(config, folder)
        progress, settings = Progress.read(folder), config.model_dump(mode="json")
        if progress.step >= config.run.steps:
            console.say(
                f"This collection is at step {progress.step}. A higher run.steps adds to it."
            )
        else:
            async with AsyncExitStack() as stack:
                gateway = await stack.enter_async_context(open_gateway(config, folder.path))
                wandb = stack.enter_context(open_wandb(config.log, folder.path, settings))
                agent = await stack.enter_async_context(
                    _frozen_agents(config, tasks, folder, gateway)
                )
                folder.write_config(settings)
                outside = OutsideRecord(config, folder, gateway, wandb)
                feeds, rules = _feeds(config, tasks, agent, gateway), Rules.of(config)
                async with open_buffer(feeds, rules, progress.buffer, progress.step) as buffer:
                    await collect(config, buffer, folder, outside, progress.step)
                await outside.finish()
        reports.collection_summary(config, folder)
    return folder.path


@asynccontextmanager
async def _frozen_agents(
    config: Config, tasks: list[Task], folder: RunFolder, gateway: Gateway | None = None
) -> AsyncIterator[Agents]:
    """Who plays when there is no learner."""
    evaluation = config.mode == "eval"
    if config.eval.agent != "model":
        yield lambda _: partial(Baseline, config.eval.agent)
    elif config.sampler.backend == "api":
        async with aclosing(ApiSampler(config.sampler, str(config.model.path))) as api:
            yield lambda task: task.api_agent(api, evaluation)
    else:
        path = await origin.initial_model(config, tasks, folder.staging.new_path())
        if config.model.path:
            console.say(f"{'Evaluating' if evaluation else 'Sampling'} {reports.shown(Path(path))}")
        _, chat = origin.open_chat(config, path)
        async with place_workers(config, folder.staging.new_path()) as worker:
            await _load(config, worker, path)
            with closing(sampler_pool(config, worker)) as pool:
                async with serving(gateway, pool, chat, _vocabulary(path)):
                    yield lambda task: task.model_agent(pool, chat, evaluation)


def _vocabulary(path: str) -> int:
    return load_model_config(path).vocab_size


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
    elif config.run.deterministic and not config.synchronous:
        _log.warning("a batch takes the groups that end first, so this run will not repeat exactly")
