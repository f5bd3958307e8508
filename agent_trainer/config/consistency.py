"""The rules that span sections of the config."""

from collections.abc import Iterator

from agent_trainer.config.schema import Config, ReplayConfig
from agent_trainer.errors import UserError


def check_consistency(config: Config) -> None:
    rules = [
        _tasks,
        _sampler,
        _gateway,
        _recipes,
        _collection,
        *([_learning] if config.trains else []),
    ]
    # A replay takes its other settings from the stored run, so only its own keys are checked.
    rules = [_replay] if config.mode == "replay" else [*rules, _replay]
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
    for name, task in config.mix.items():
        if (dataset := task.env_args.dataset) and not (
            dataset.data or (dataset.eval_data and config.mode == "eval")
        ):
            key = f"tasks.{name}.env_args.data" if config.tasks else "env.data"
            yield f"{key} is not set: give a file of rows or the name of a hub dataset"
        if dataset and (task.rollout.opponent or task.rollout.eval_opponents):
            yield (
                f"the dataset {name} has no opponent: "
                "set rollout.opponent and rollout.eval_opponents to null"
            )
        if dataset and config.eval.agent != "model":
            yield f"only a model can play the dataset {name}: set eval.agent=model"
        if task.env_args.outside and task.rollout.source:
            yield f"the groups of {name} come through the gateway: set its rollout.source to null"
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
    only_outside = not config.local
    if config.mode == "eval" and only_outside:
        yield "outside agents bring their own problems, so mode=eval has none: use mode=collect"
    if config.mode != "eval" and (config.sampler.backend == "api" or config.eval.agent != "model"):
        yield "the gateway serves a local model: use sampler=native or vllm, and eval.agent=model"
    if config.trains and config.warm_start.steps and only_outside and not config.warm_start.data:
        yield "outside tasks have no teacher: set warm_start.data, or warm_start.steps=0"
    if config.trains and config.algo.gigpo:
        yield "GiGPO compares states, which outside tasks do not report: choose algo=grpo"
    if config.gateway.max_queued_groups < config.rollout.groups_per_step:
        yield "no batch fits the queue: raise gateway.max_queued_groups to rollout.groups_per_step"


def _recipes(config: Config) -> Iterator[str]:
    if len(recipes := config.recipes) > 1:
        yield f"a run has one recipe, not both: set {'=null or '.join(recipes)}=null"
    for name, recipe in recipes.items():
        yield from recipe.faults(config)
        if any(t.rollout.source and recipe.covers(n, config) for n, t in config.mix.items()):
            yield f"{name} and rollout.source would make the same task's groups: set one to null"
    sources = recipes or any(task.rollout.source for task in config.mix.values())
    if config.algo.surrogate == "opsd" and (config.outside or not sources):
        yield "opsd needs a source that gives privileged prompts: docs/algorithms.md has one"


def _collection(config: Config) -> Iterator[str]:
    collect = config.collect
    if collect.shards == 1 and not collect.skip_ids:
        return
    if config.mode not in ("collect", "check"):
        yield "collect.shards and collect.skip_ids have no effect here: add mode=collect"
    if config.outside or any(recipe.makes_problems for recipe in config.recipes.values()):
        yield (
            "problems that come from outside or that the model makes are not known beforehand, so "
            "they cannot be split or skipped: give each machine its own run.seed instead"
        )
    if config.filter.resample_rounds:
        yield "shards must all meet the same problems: set filter.resample_rounds=0"


def _replay(config: Config) -> Iterator[str]:
    replay = config.replay
    if config.mode == "replay" and not (replay.run and replay.episode):
        yield "mode=replay needs an episode: set replay.run=FOLDER and replay.episode=ID"
    if config.mode != "replay" and replay != ReplayConfig.model_validate({}):
        yield "the replay keys have no effect here: add mode=replay"


def _learning(config: Config) -> Iterator[str]:
    if config.compares_episodes and any(
        task.rollout.episodes_per_group < 2 for task in config.mix.values()
    ):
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
        yield (
            "correction.mode=mask needs importance weights: "
            "set correction.level to token, sequence or geometric"
        )
