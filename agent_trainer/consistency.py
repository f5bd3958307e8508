"""The rules that span sections of the config."""

from collections.abc import Iterator

from agent_trainer.errors import UserError
from agent_trainer.schema import Config


def check_consistency(config: Config) -> None:
    rules = [_tasks, _sampler, _gateway, *([_learning] if config.trains else [])]
    if fault := next((fault for rule in rules for fault in rule(config)), None):
        raise UserError(fault)


def _tasks(config: Config) -> Iterator[str]:
    if (config.env is None) != bool(config.tasks):
        yield "give either one environment, with env=, or a mix, under tasks"
    for name, task in config.tasks.items():
        if task.rollout.max_context_tokens > config.rollout.max_context_tokens:
            yield (
                f"tasks.{name} has a longer context than the run: "
                f"raise rollout.max_context_tokens to {task.rollout.max_context_tokens}"
            )
    if config.mode != "eval" and not any(task.last_weight for task in config.mix.values()):
        yield "every task's weight comes to 0: raise a weight or a final_weight"


def _sampler(config: Config) -> Iterator[str]:
    sampler = config.sampler
    if not config.samplers_apart and config.cluster.learners % sampler.tensor_parallel:
        yield (
            "vLLM runs on the learners' devices: set cluster.learners to a multiple of "
            f"sampler.tensor_parallel={sampler.tensor_parallel}"
        )
    if sampler.backend == "api" and config.trains:
        yield "an API gives no tokens to train on: add mode=eval or mode=collect to sampler=api"
    if sampler.backend == "api" and not config.model.path:
        yield "sampler=api needs the server's name for its model: set model.path"


def _gateway(config: Config) -> Iterator[str]:
    if not config.outside:
        return
    only_outside = config.outside.keys() == config.mix.keys()
    if config.mode == "eval" and only_outside:
        yield "outside agents bring their own problems, so mode=eval has none: use mode=collect"
    if config.mode != "eval" and (config.sampler.backend == "api" or config.eval.agent != "model"):
        yield "the gateway serves a local model: use sampler=native or vllm, and eval.agent=model"
    if config.trains and config.warm_start.steps and only_outside:
        yield "outside tasks have no teacher: set warm_start.steps=0"
    if config.trains and config.algo.gigpo:
        yield "GiGPO compares states, which outside tasks do not report: choose algo=grpo"
    if config.gateway.max_queued_groups < config.rollout.groups_per_step:
        yield "no batch fits the queue: raise gateway.max_queued_groups to rollout.groups_per_step"


def _learning(config: Config) -> Iterator[str]:
    compares = config.filter.needs_spread or not config.algo.critic
    if compares and any(task.rollout.episodes_per_group < 2 for task in config.mix.values()):
        yield (
            "this algo or filter compares the episodes of a group, so a group of one "
            "trains nothing: set rollout.episodes_per_group to 2 or more"
        )
    if config.eval.agent != "model":
        yield f"eval.agent={config.eval.agent} trains nothing: add mode=eval"
    if config.rollout.publish_every > 1 and not config.cluster.samplers:
        yield (
            "a sampler on the learner's device gets the weights of every step: "
            "set cluster.samplers=1 or more, or rollout.publish_every=1"
        )
    if config.correction.mode == "mask" and config.applied_correction.level == "none":
        yield "correction.mode=mask has no weights to go by: set correction.level"
