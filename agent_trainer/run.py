"""Builds the parts from the config and runs one of the modes."""

from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

from agent_trainer import console, pause
from agent_trainer.algo.schedules import task_weight
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.placement import place_workers
from agent_trainer.cluster.samplers import Samplers
from agent_trainer.cluster.worker import Worker
from agent_trainer.config import identity
from agent_trainer.gateway.server import open_gateway, serving
from agent_trainer.gateway.state import Gateway
from agent_trainer.loop import train
from agent_trainer.model.loading import load_model_config
from agent_trainer.modes.check import check
from agent_trainer.modes.collection import Progress, collect
from agent_trainer.modes.plan import (
    claim,
    plan_collection,
    plan_evaluation,
    refuse_other_results,
)
from agent_trainer.modes.warm_start import warm_start
from agent_trainer.parts import origin
from agent_trainer.parts.frozen import frozen_agents, load
from agent_trainer.parts.roles import open_roles, preflight
from agent_trainer.parts.task import Task, open_tasks, splits
from agent_trainer.record import reports
from agent_trainer.record.evaluation import Evaluator
from agent_trainer.record.outside import OutsideRecord
from agent_trainer.record.recorder import Recorder
from agent_trainer.record.saver import Saver, prune
from agent_trainer.schema import Config
from agent_trainer.sources.buffer import Feed, open_buffer
from agent_trainer.sources.supply import Rules, Source
from agent_trainer.store.journal import Journal
from agent_trainer.store.run_folder import RunFolder
from agent_trainer.store.trajectories import TrainingNotes, trajectory_lines
from agent_trainer.store.wandb_log import open_wandb
from agent_trainer.trajectory import episodes_of


def run(config: Config) -> Path:
    """Do what `config.mode` says. Returns the run folder."""
    mode = {"train": _train, "eval": _evaluate, "collect": _collect, "check": check}[config.mode]

    async def main() -> Path:
        async with open_tasks(config) as tasks:
            await preflight(config)
            return await mode(config, tasks)

    with console.showing_warnings():
        return pause.run_until_stopped(main)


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
    console.say(f"Run folder: {console.shown(folder.path)}")
    if start.checkpoint:
        verb = "Resuming" if start.own else "Forking"
        console.say(f"{verb} from {console.shown(start.checkpoint.folder)}")
    path = await origin.initial_model(config, tasks, folder.staging.new_path(), start.checkpoint)
    tokenizer, chat = origin.open_chat(config, path)
    vocabulary = load_model_config(path).vocab_size  # Now, as that checkpoint may be pruned.
    settings, state = config.model_dump(mode="json"), start.buffer(set(config.mix))

    async with AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(open_gateway(config, folder.path))
        worker = await stack.enter_async_context(place_workers(config, folder.staging.new_path()))
        wandb = stack.enter_context(open_wandb(config.log, folder.path, settings))
        await load(config, worker, path)
        folder.write_config(settings)
        prune(folder)  # A lower run.keep_last must free space before the next save needs it.
        saver = Saver(config, folder, worker, tokenizer, splits(tasks))
        if not start.rl_checkpoint:
            await warm_start(config, tasks, chat, worker, saver, start.checkpoint)
        await _begin_rl(folder, worker, saver, start)
        samplers = Samplers(config, worker, folder.reference, folder.staging.new_path())
        pool = stack.enter_context(closing(samplers.pool))
        await samplers.start(start.step)
        folder.rewind(start.step if start.on_record else -1)

        roles = await stack.enter_async_context(open_roles(config, tasks, folder.staging))
        evaluator = Evaluator(config, tasks, roles, lambda t: t.model_agent(pool, chat, True))
        advance = stack.enter_context(console.progress("training", config.run.steps, start.step))
        outside = OutsideRecord(config, folder, gateway, wandb)
        recorder = Recorder(config, folder, samplers, evaluator, outside, saver, wandb, advance)
        if not start.on_record:
            worth_saving = bool(start.checkpoint or config.warm_start.steps)
            await recorder.record_start(start.step, state, worth_saving)
        await stack.enter_async_context(serving(gateway, pool, chat, vocabulary))
        sources = {
            t.name: roles.source(t, lambda t: t.model_agent(pool, chat), chat) for t in tasks
        }
        feeds = _feeds(config, sources, gateway)
        rules = Rules.of(config)
        async with outside.to_the_end(), open_buffer(feeds, rules, state, start.step) as buffer:
            await train(config, buffer, worker, samplers, recorder, start.step)


def _feeds(config: Config, sources: dict[str, Source], gateway: Gateway | None) -> dict[str, Feed]:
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
                f"This evaluation is done. Remove {console.shown(folder.path)} to repeat it."
            )
        reports.evaluation_summary(config, folder)
    return folder.path


async def _play_evaluation(config: Config, tasks: list[Task], folder: RunFolder) -> None:
    with open_wandb(config.log, folder.path, config.model_dump(mode="json")) as wandb:
        journal = Journal(folder.progress)
        if journal.episodes:
            console.say(f"Resuming after {len(journal.episodes)} finished episode(s)")
        async with (
            frozen_agents(config, tasks, folder.staging) as agents,
            open_roles(config, tasks, folder.staging) as roles,
        ):
            evaluation = await Evaluator(config, tasks, roles, agents, journal).run(0)
        metrics = {"step": 0, **evaluation.metrics}
        folder.rewind(-1)
        lines = trajectory_lines(0, evaluation.groups, TrainingNotes(), config.log.token_ids)
        folder.write_turns("eval", 0, lines)
        folder.append_metrics(metrics)
        if not metrics["eval/failed_episodes"]:  # Or else the same command tries those again.
            folder.progress.unlink()
        wandb.log(metrics, episodes_of(evaluation.groups))


async def _collect(config: Config, tasks: list[Task]) -> Path:
    config, folder = plan_collection(config, tasks)
    with folder.locked():
        refuse_other_results(config, folder)
        progress = Progress.read(folder, splits(tasks))
        if progress.step >= config.run.steps:
            console.say(f"This collection is complete, at step {progress.step}.")
        else:
            await _collect_from(config, tasks, folder, progress)
        reports.collection_summary(config, folder)
    return folder.path


async def _collect_from(
    config: Config, tasks: list[Task], folder: RunFolder, progress: Progress
) -> None:
    settings = config.model_dump(mode="json")
    async with (
        open_gateway(config, folder.path) as gateway,
        frozen_agents(config, tasks, folder.staging, gateway) as agents,
        open_roles(config, tasks, folder.staging) as roles,
    ):
        folder.write_config(settings)
        feeds = _feeds(config, {task.name: roles.source(task, agents) for task in tasks}, gateway)
        with open_wandb(config.log, folder.path, settings) as wandb:
            outside = OutsideRecord(config, folder, gateway, wandb)
            opened = open_buffer(feeds, Rules.of(config), progress.buffer, progress.step)
            async with outside.to_the_end(), opened as buffer:
                await collect(config, buffer, folder, outside, progress)
