"""Models that play and never learn: in `mode=eval` and `mode=collect`, and a skill's executor."""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from functools import partial
from pathlib import Path

from agent_trainer import console
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.placement import place_workers
from agent_trainer.cluster.samplers import sampler_pool
from agent_trainer.cluster.worker import Worker
from agent_trainer.gateway.server import serving
from agent_trainer.gateway.state import Gateway
from agent_trainer.model.loading import empty_model, load_model_config
from agent_trainer.parts import origin
from agent_trainer.parts.task import Agents, Task
from agent_trainer.rollout.agents import Baseline
from agent_trainer.sampler.api import ApiSampler
from agent_trainer.schema import Config, FrozenModelConfig
from agent_trainer.store.atomic import Staging

_log = logging.getLogger(__name__)


def as_evaluation(config: Config, model: FrozenModelConfig) -> Config:
    """The settings under which another model plays in this process, beside the run's own."""
    lora = config.model.lora.model_copy(update={"rank": 0})
    changes: dict[str, dict[str, object]] = {
        "model": {"path": model.path, "lora": lora, "chat_template": None, "template_args": {}},
        "sampler": {"backend": model.backend, "base_url": model.base_url, "tensor_parallel": 1},
        "cluster": {"backend": "inline", "learners": 1, "samplers": 0, "address": None},
        "eval": {"agent": "model", "temperature": model.temperature},
    }
    sections = {name: getattr(config, name).model_copy(update=own) for name, own in changes.items()}
    return config.model_copy(update={"mode": "eval", **sections})


@asynccontextmanager
async def frozen_agents(
    config: Config,
    tasks: list[Task],
    staging: Staging,
    gateway: Gateway | None = None,
    role: str | None = None,
) -> AsyncIterator[Agents]:
    evaluation = config.mode == "eval"
    if config.eval.agent != "model":
        yield lambda _: partial(Baseline, config.eval.agent)
    elif config.sampler.backend == "api":
        async with aclosing(ApiSampler(config.sampler, str(config.model.path))) as api:
            yield lambda task: task.api_agent(api, evaluation)
    else:
        path = await origin.initial_model(config, tasks, staging.new_path())
        if config.model.path and not role:
            console.say(f"{'Evaluating' if evaluation else 'Sampling'} {console.shown(Path(path))}")
        _, chat = origin.open_chat(config, path)
        async with place_workers(config, staging.new_path()) as worker:
            await load(config, worker, path, role or "Model")
            with closing(sampler_pool(config, worker)) as pool:
                async with serving(gateway, pool, chat, load_model_config(path).vocab_size):
                    yield lambda task: task.model_agent(pool, chat, evaluation)


async def load(config: Config, worker: WorkerHandle, path: str, label: str = "Model") -> None:
    parameters = empty_model(load_model_config(path)).num_parameters()
    device, no_trees = await worker.call(Worker.load, config, path)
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
            "this size: start from experiment=pomdp_smollm2, or set optim.lr and warm_start.lr"
        )
    if config.run.deterministic and config.sampler.backend == "vllm":
        _log.warning("vLLM batches by timing, so run.deterministic cannot make this run repeatable")
    elif config.run.deterministic and not config.synchronous:
        _log.warning("a batch takes the groups that end first, so this run will not repeat exactly")
