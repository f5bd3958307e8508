"""Builds a run's parts from the config, once, for every command."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

from agent_trainer import console
from agent_trainer.algo.schedules import task_weight
from agent_trainer.chat.messages import Message
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.placement import check_installed, place_workers
from agent_trainer.cluster.samplers import sampler_pool
from agent_trainer.cluster.worker import Worker
from agent_trainer.config import identity
from agent_trainer.config.recipe import FrozenModelSettings
from agent_trainer.config.schema import Config
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.data.buffer import Feed
from agent_trainer.data.conversation_rows import read_conversations
from agent_trainer.data.opening import open_sources, open_task
from agent_trainer.data.shards import Shard, read_ids
from agent_trainer.data.source import Source
from agent_trainer.data.task import Stage
from agent_trainer.errors import UserError
from agent_trainer.gateway.endpoints import Endpoints
from agent_trainer.gateway.server import serving
from agent_trainer.gateway.state import Gateway
from agent_trainer.learner.stats import Metrics
from agent_trainer.model.architecture import empty_model
from agent_trainer.model.loading import load_model_config
from agent_trainer.rollout.model import Model
from agent_trainer.sampler.api import ApiSampler
from agent_trainer.store.atomic import Staging
from agent_trainer.store.checkpoints import find_checkpoint
from agent_trainer.training.chat_setup import open_chat
from agent_trainer.training.first_weights import initial_model, named_model
from agent_trainer.training.scoring import Algorithm
from agent_trainer.user_code.files import file_digests

_PROBE_TOKENS = 16  # Some APIs refuse a lower token limit.

_log = logging.getLogger(__name__)


class Session:
    """A run's tasks, sources and hooks. Everything but the weights is loaded and checked."""

    algorithm: Algorithm  # Set only if the run trains.

    def __init__(self, stage: Stage, sources: list[Source]) -> None:
        self._stage, self.config, self.model = stage, stage.config, stage.model
        self.sources, self.tasks = sources, [source.task for source in sources]
        self.labels = console.Labels(
            {label: name for source in sources for label, name in source.step_line.items()},
            {name: label for source in sources for name, label in source.baseline_labels.items()},
        )
        config = self.config
        if config.trains:
            self.algorithm = Algorithm.of(config.algo)
        settings = (identity.training_settings if config.trains else identity.evaluation_settings)(
            config
        )
        settings.pop("collect.skip_ids", None)  # Another shard may be adding to that file.
        # Digests of the user's code, prompts and data.
        self.inputs = file_digests(settings.values())
        for task in self.tasks:
            self.inputs |= task._input_digests()
        frozen = [settings.path for settings, _ in stage.frozen_models.values()]
        frozen += [config.algo.teacher.path] if config.algo.teacher else []
        for path in filter(None, frozen):
            # That run may still be training, so note which checkpoint is used.
            if checkpoint := find_checkpoint(Path(path).expanduser()):
                self.inputs[f"the model {path}"] = checkpoint.folder.name

    @classmethod
    @asynccontextmanager
    async def open(cls, config: Config) -> AsyncIterator["Session"]:
        async with AsyncExitStack() as stack:
            model = Model(config.rollout.temperature, config.eval.temperature)
            model.serve = (await stack.enter_async_context(aclosing(Endpoints(config)))).serve
            stage = Stage(config, model, stack, open_task)
            session = cls(stage, await open_sources(stage))
            await session._preflight()
            yield session

    @property
    def frozen_configs(self) -> dict[str, Config]:
        """The config that each frozen model samples under, by the key that names the model."""
        models = self._stage.frozen_models.items()
        return {
            key: as_frozen(self.config, settings, model.template_args)
            for key, (settings, model) in models
        }

    def feeds(self, gateway: Gateway | None) -> dict[str, Feed]:
        config = self.config
        makers = {source.task.name: self._as_collected(source) for source in self.sources}
        inboxes = gateway.inboxes if gateway else {}
        return {
            name: Feed(
                inboxes.get(name) or makers[name],
                partial(task_weight, task),
                # A collection samples each of its problems, and a surplus would displace some.
                task.rollout.oversampling if config.trains or name in inboxes else None,
            )
            for name, task in config.mix.items()
        }

    def source_metrics(self) -> Metrics:
        return {
            f"source/{source.task.prefix}{name}": value
            for source in self.sources
            for name, value in source.metrics().items()
        }

    @asynccontextmanager
    async def playing(
        self, staging: Staging, gateway: Gateway | None = None
    ) -> AsyncIterator[None]:
        """Loads all the models for a mode that trains nothing: evaluation or collection."""
        config = self.config
        async with AsyncExitStack() as stack:
            if config.eval.agent == "model":
                path = str(config.model.path)
                if config.sampler.backend != "api":
                    path = await initial_model(config, self.tasks, staging.new_path())
                    if config.model.path:
                        verb = "Evaluating" if config.mode == "eval" else "Sampling"
                        console.say(f"{verb} {console.shown(Path(path))}")
                await stack.enter_async_context(sampling(config, self.model, path, staging))
                if self.model.pool and self.model.chat:
                    vocabulary = load_model_config(path).vocab_size
                    await stack.enter_async_context(
                        serving(gateway, self.model.pool, self.model.chat, vocabulary)
                    )
            await stack.enter_async_context(self.frozen_models(staging))
            yield

    @asynccontextmanager
    async def frozen_models(self, staging: Staging) -> AsyncIterator[None]:
        """Loads the frozen models that were asked for through `Task.add_frozen_model`."""
        async with AsyncExitStack() as stack:
            for key, config in self.frozen_configs.items():
                model, path = self._stage.frozen_models[key][1], str(config.model.path)
                if config.sampler.backend != "api":
                    path = await initial_model(config, [], staging.new_path())
                label = key.rpartition(".")[2].title()
                await stack.enter_async_context(sampling(config, model, path, staging, label))
            yield

    def _as_collected(self, source: Source) -> Source:
        config, recipes = self.config, self.config.recipes.values()
        makes_problems = any(
            r.makes_problems and r.covers(source.task.name, config) for r in recipes
        )
        return (
            Shard(source, config.collect)
            if config.mode == "collect" and not makes_problems
            else source
        )

    async def _preflight(self) -> None:
        """Checks what would otherwise fail only after weights load, or after the warm start."""
        read_ids(self.config.collect.skip_ids)
        if self.config.trains and self.config.warm_start.data:
            read_conversations(self.config.warm_start.data)
        for key, config in self.frozen_configs.items():
            try:
                await _probe(config, self._stage.frozen_models[key][1])
            except UserError as error:
                raise UserError(f"the preflight of {key} failed: {error}") from error


def as_frozen(
    config: Config, model: FrozenModelSettings, template_args: Mapping[str, Any]
) -> Config:
    """The config for a frozen model, which samples in this process beside the run's own model."""
    lora = config.model.lora.model_copy(update={"rank": 0})
    return in_this_process(
        config,
        model={
            "path": model.path,
            "lora": lora,
            "chat_template": None,
            "template_args": dict(template_args),
        },
        sampler={
            "backend": model.backend,
            "base_url": model.base_url,
            "tensor_parallel": 1,
            "cache_share": 0.0,
        },
        eval={"agent": "model", "temperature": model.temperature},
    )


def in_this_process(config: Config, **changes: dict[str, object]) -> Config:
    """The config for a model that only samples, without Ray. `changes` are more keys by section."""
    changes["cluster"] = {"backend": "inline", "learners": 1, "samplers": 0, "address": None}
    sections = {
        name: getattr(config, name).model_copy(update=keys) for name, keys in changes.items()
    }
    return config.model_copy(update={"mode": "eval", **sections})


@asynccontextmanager
async def sampling(
    config: Config, model: Model, path: str, staging: Staging, label: str = "Model"
) -> AsyncIterator[None]:
    """Connects `model` to fixed weights, or to an API, for the length of the block."""
    if config.sampler.backend == "api":
        async with aclosing(ApiSampler(config.sampler, path, model.timeout_seconds)) as model.api:
            yield
        return
    model.chat = model.chat or open_chat(config, path)[1]
    async with place_workers(config, staging.new_path()) as worker:
        await load_weights(config, worker, path, label)
        with closing(sampler_pool(config, worker)) as model.pool:
            yield


async def load_weights(
    config: Config, worker: WorkerHandle, path: str, label: str = "Model"
) -> None:
    parameters = empty_model(load_model_config(path)).num_parameters()
    device, no_trees = await worker.call(Worker.load, WorkerSettings.of(config), path)
    count = config.cluster.learners
    where = device if count == 1 else f"{count} x {device}"
    console.say(f"{label}: {parameters / 1e6:,.2f}M parameters on {where}")
    if no_trees:
        _log.warning(
            "this model runs on plain rows and shares no prefixes, which is slower: %s", no_trees
        )
    if config.mode == "train" and config.model.tiny and parameters > 2e7 and config.optim.lr > 1e-4:
        _log.warning(
            "model.path keeps the learning rates of model=tiny, which are too high for a model of "
            "this size: start from experiment=base, or set optim.lr and warm_start.lr"
        )
    if config.run.deterministic and config.sampler.backend == "vllm":
        _log.warning("vLLM batches by timing, so run.deterministic cannot make this run repeatable")
    elif config.run.deterministic and not config.synchronous:
        _log.warning("a batch takes the groups that end first, so this run will not repeat exactly")


async def _probe(config: Config, model: Model) -> None:
    path = str(config.model.path)
    if config.sampler.backend != "api":
        check_installed(config)
        open_chat(config, named_model(path))
        return
    async with aclosing(ApiSampler(config.sampler, path, model.timeout_seconds)) as api:
        await api.chat([Message("user", "Hello")], _PROBE_TOKENS, config.eval.temperature, 0)
