"""`mode=train`: the warm start if there is one, and then RL."""

from contextlib import AsyncExitStack, closing

from agent_trainer import console, loop
from agent_trainer.chat.messages import Message
from agent_trainer.chat.transcript import Transcript
from agent_trainer.cluster.agreement import QUESTION
from agent_trainer.cluster.placement import place_workers
from agent_trainer.cluster.samplers import Samplers
from agent_trainer.cluster.worker import Worker
from agent_trainer.commands import reports
from agent_trainer.commands.finding import Found
from agent_trainer.data.buffer import open_buffer
from agent_trainer.data.supply import Rules
from agent_trainer.data.task import splits
from agent_trainer.evaluation.evaluator import Evaluator
from agent_trainer.gateway.server import open_gateway, serving
from agent_trainer.model.loading import load_model_config
from agent_trainer.session import Session, load_weights
from agent_trainer.store.dashboards import open_dashboards
from agent_trainer.store.trained_rows import add_trained_rows
from agent_trainer.training.chat_setup import open_chat
from agent_trainer.training.first_weights import initial_model
from agent_trainer.training.logbook import Logbook
from agent_trainer.training.outside import OutsideRecord
from agent_trainer.training.policy_files import PolicyFiles
from agent_trainer.training.saver import Saver, prune
from agent_trainer.training.start import Start, find_start
from agent_trainer.training.warm_start import warm_start


async def run(session: Session, found: Found) -> None:
    config, folder = session.config, found.folder
    with folder.locked():
        start = find_start(config, folder, session.tasks)
        if start.own:
            found.warn_of_changed_inputs(session.inputs)
        if start.on_record and start.step >= config.run.steps:
            console.say(f"This run is at step {start.step}. A higher run.steps extends it.")
            if stored := folder.read_config():  # In case it was killed just after its last save.
                prune(folder, stored["run"]["keep_last"])
        else:
            console.say(f"Run folder: {console.shown(folder.path)}")
            if start.checkpoint:
                verb = "Resuming" if start.own else "Forking"
                console.say(f"{verb} from {console.shown(start.checkpoint.folder)}")
            async with AsyncExitStack() as stack:
                await _train_from(session, found, start, stack)
        reports.training_summary(config, folder, session.labels)


async def _train_from(session: Session, found: Found, start: Start, stack: AsyncExitStack) -> None:
    config, folder, new_path = session.config, found.folder, found.folder.staging.new_path
    enter = stack.enter_async_context
    path = await initial_model(config, session.tasks, new_path(), start.checkpoint)
    tokenizer, chat = open_chat(config, start.chat_folder(path))
    vocabulary = load_model_config(path).vocab_size  # Now, as that checkpoint may be pruned.
    state, session.model.chat = start.buffer(set(config.mix)), chat

    gateway = await enter(open_gateway(config, folder.path))
    worker = await enter(place_workers(config, new_path()))
    dashboards = stack.enter_context(
        open_dashboards(config.log, folder.path, config.model_dump(mode="json"))
    )
    await load_weights(config, worker, path)
    prune(folder, config.run.keep_last)  # A lower value must free space before anything is written.
    found.record(session.inputs)
    rows = {key for task in session.tasks for key in task.problems._training_keys()}
    add_trained_rows(folder, rows | start.inherited_rows(config))
    policy = PolicyFiles(config, folder, worker, tokenizer)
    await policy.set_base(path)
    saver = Saver(config, folder, worker, policy, splits(session.tasks))
    if not (resumed := start.rl_checkpoint):
        await warm_start(config, session.sources, chat, worker, saver, start.checkpoint)
    await policy.set_reference(resumed.reference if resumed else None)
    await worker.call(Worker.begin_rl, folder.reference)
    if resumed:
        await worker.call(Worker.restore_learner, resumed.folder)

    await enter(session.frozen_models(folder.staging))  # Before vLLM takes the memory that is free.
    samplers = Samplers(config, worker, policy.for_samplers, new_path())
    session.model.pool = stack.enter_context(closing(samplers.pool))
    probe = Transcript(chat).chat_prompt([Message("user", QUESTION)], []).piece.ids
    await samplers.start(start.step, probe, chat.stop_ids)
    if aside := folder.rewind(start.step if start.on_record else -1):
        console.say(f"The records of steps that were not saved are now in {console.shown(aside)}")
    outside = OutsideRecord(config, folder, gateway, dashboards)
    advance = stack.enter_context(console.progress("training", config.run.steps, start.step))
    logbook = Logbook(
        config, folder, outside, dashboards, session.labels, session.source_metrics, advance
    )
    trainer = loop.Trainer(config, session.algorithm, worker, samplers, chat)
    training = loop.Training(trainer, Evaluator(config, session.sources), logbook, saver)
    if not start.on_record:
        # A fork's first evaluation may depend on this state. The buffer restores it again, so
        # that training starts as it would after a resume, whatever the evaluation changed.
        for source in session.sources:
            if own := state.supplies.get(source.task.name):
                source._restore(own)
        await training.begin(start.step, state, bool(start.checkpoint or config.warm_start.steps))
    await enter(serving(gateway, samplers.pool, chat, vocabulary))
    opened = open_buffer(session.feeds(gateway), Rules.of(config), state, start.step)
    async with outside.to_the_end(), opened as buffer:
        await training.run(buffer, start.step)
