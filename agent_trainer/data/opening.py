"""From the config to a source for each local task, checked and ready to play."""

from agent_trainer.config.schema import TaskConfig
from agent_trainer.data.dataset_task import DatasetTask, is_taskset
from agent_trainer.data.gym_task import GymTask
from agent_trainer.data.source import Source
from agent_trainer.data.task import Stage, Task, with_variants
from agent_trainer.data.users_source import UsersSource
from agent_trainer.errors import UserError
from agent_trainer.user_code.loading import load_function


async def open_task(stage: Stage, settings: TaskConfig) -> Task:
    has_rows = settings.env_args.dataset or is_taskset(settings.env_args)
    task = (DatasetTask if has_rows else GymTask)(stage, settings)
    await task._open()
    return task


async def open_sources(stage: Stage) -> list[Source]:
    config, sources = stage.config, []
    for name, settings in config.mix.items():
        if name in config.outside:
            continue
        try:
            sources.append(source := _source_of(await open_task(stage, settings)))
            await source.prepare()
        except UserError as error:
            if not config.tasks:
                raise
            raise UserError(
                f"in tasks.{name}: {error} (in a mix, write env.KEY as tasks.{name}.env_args.KEY)"
            ) from error
    stage.is_prepared = True
    tasks = [source.task for source in sources]
    taught = config.warm_start.data or any(task._warms_up for task in with_variants(tasks))
    if config.trains and config.warm_start.steps and not taught:
        trained = max(tasks, key=lambda task: task.settings.last_weight)
        fix = "set warm_start.steps=0, or give conversations as warm_start.data"
        if not config.model.path and not isinstance(trained, DatasetTask):
            fix += (
                ". But model=tiny knows no language, and without a warm start it writes no valid "
                "reply, so it is better to add a teacher(), even one that acts at random"
            )
        raise UserError(
            f"the warm start needs teacher(), which {trained.name} does not have: {fix}"
        )
    return sources


def _source_of(task: Task) -> Source:
    if task.limits.source:
        return UsersSource(load_function(task.limits.source, "rollout.source"), task)
    for name, recipe in task.config.recipes.items():
        if recipe.covers(task.name, task.config):
            return load_function(recipe.source, name)(task)
    return Source(task)
