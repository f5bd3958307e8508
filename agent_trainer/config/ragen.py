"""Translates RAGEN's overrides into ours. No other module knows RAGEN's key names."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from agent_trainer.config.overrides import keys_of
from agent_trainer.errors import UserError, nearest

_CONFIG_NAME = "_2_pomdp_sokoban"
_RECIPE = "experiment=pomdp_3b"
_ACTOR, _ROLLOUT = "actor_rollout_ref.actor.", "actor_rollout_ref.rollout."
_ENV = "custom_envs.POMDPSokoban.env_config."
_MODE, _WINDOW = "agent_proxy.context_window_mode", "agent_proxy.max_context_window"
_ESTIMATOR = "algorithm.adv_estimator"


@dataclass(frozen=True)
class _Given:
    """One RAGEN override, with access to the others in the same command."""

    key: str
    all: Mapping[str, str]

    @property
    def text(self) -> str:
        return self.all[self.key]

    def value(self, kind: Any = object) -> Any:
        try:
            value = OverridesParser.create().parse_override(f"key={self.text}").value()
        except HydraException:
            value = self.text
        if not isinstance(value, kind):
            wanted = {bool: "True or False", int: "one whole number"}.get(kind, "one number")
            raise UserError(f"{self.key}={self.text} is not valid: give {wanted}")
        return value

    def other(self, key: str, default: Any) -> Any:
        return _Given(key, self.all).value() if key in self.all else default


# A rule returns our overrides, one a line, and a remark. With none, the key has no effect.
_Rule = Callable[[_Given], tuple[str, str]]


def _to(key: str, remark: str = "") -> _Rule:
    return lambda given: (f"{key}={given.text}", remark)


def _nothing(reason: str) -> _Rule:
    return lambda _: ("", reason)


def _choice(key: str, choices: Mapping[str, str]) -> _Rule:
    return lambda given: (f"{key}={_chosen(given, choices)}", "")


def _chosen(given: _Given, choices: Mapping[str, str]) -> str:
    if (choice := choices.get(str(given.value()))) is None:
        raise UserError(
            f"{given.key}={given.text} has no counterpart here. Choose from {', '.join(choices)}."
        )
    return choice


def _number(key: str, convert: Callable[[Any], Any]) -> _Rule:
    return lambda given: (f"{key}={convert(given.value(int | float))}", "")


def _needing(key: str, wanted: Any, default: Any, rule: _Rule) -> _Rule:
    """A rule that applies only while the RAGEN key `key` has the value `wanted`."""
    off = _nothing(f"it counts only with {key}={wanted}")
    return lambda given: (rule if given.other(key, default) == wanted else off)(given)


def _with_critic(rule: _Rule) -> _Rule:
    return _needing(_ESTIMATOR, "gae", "grpo", rule)


def _switch(on: tuple[str, str], off: tuple[str, str]) -> _Rule:
    return lambda given: on if given.value(bool) else off


def _estimator(given: _Given) -> tuple[str, str]:
    plain = given.other("algorithm.norm_adv_by_std_in_grpo", True) is False
    grpo = "algo.advantage=dr_grpo" if plain else "algo.advantage=grpo"
    return _chosen(given, {"grpo": grpo, "gae": "algo=ppo", "rloo": "algo.advantage=rloo"}), ""


def _mode(given: _Given) -> tuple[str, str]:
    mode = _chosen(given, {name: name for name in ("full", "limited_multi_turn", "single_turn")})
    if mode == "full":
        return "rollout.history_turns=null", ""
    merged = "a different prompt: past turns stay separate messages" * (mode == "single_turn")
    if _WINDOW in given.all:
        return _window(_Given(_WINDOW, given.all))[0], merged
    return "", f"it needs {_WINDOW}"


def _window(given: _Given) -> tuple[str, str]:
    if given.other(_MODE, None) == "full":
        return "", f"{_MODE}=full ignores it"
    if (turns := given.value(int)) == 0 or turns < -1:
        raise UserError(f"{given.key} counts the current turn: give 1 or more, or -1 for all")
    remark = "" if turns < 0 else "ours does not count the current turn"
    return f"rollout.history_turns={'null' if turns < 0 else turns - 1}", remark


def _logger(given: _Given) -> tuple[str, str]:
    mode = os.environ.get("WANDB_MODE", "online") if "wandb" in given.text else "disabled"
    return f"log.wandb={mode}", "the console and metrics.jsonl are always written"


def _tensor_parallel(given: _Given) -> tuple[str, str]:
    vllm = "sampler=vllm\n" * (given.value(int) > 1)
    return f"{vllm}sampler.tensor_parallel={given.text}", ""


_NO_SCHEDULER = _nothing("the sampler's batching is set by sampler.max_batch_replies")
_TABLE: dict[str, _Rule] = {
    "model_path": _to("model.path"),
    "micro_batch_size_per_gpu": _nothing("learner.micro_batch_tokens bounds a pass, in tokens"),
    "ppo_mini_batch_size": _to("algo.minibatch_episodes", "ours counts episodes, and not turns"),
    "lora.rank": _to("model.lora.rank"),
    "lora.alpha": _to("model.lora.alpha"),
    "seed.train": _to("run.seed"),
    "seed.val": _nothing("every run is evaluated on the same boards"),
    "system.CUDA_VISIBLE_DEVICES": _nothing("set CUDA_VISIBLE_DEVICES in the environment"),
    "trainer.project_name": _to("log.wandb_project"),
    "trainer.experiment_name": _to("run.name"),
    "trainer.total_training_steps": _to("run.steps"),
    "trainer.save_freq": _number("run.save_every", lambda steps: max(0, steps)),
    "trainer.test_freq": _number("run.eval_every", lambda steps: max(0, steps)),
    "trainer.n_gpus_per_node": _to("cluster.learners"),
    "trainer.logger": _logger,
    "trainer.rollout_data_dir": _nothing("trajectories go to traj/ in the run folder"),
    "trainer.default_local_dir": _to("run.dir"),
    "trainer.resume_mode": _nothing("a run always resumes: to start anew, choose another folder"),
    "trainer.val_before_train": _nothing("step 0 is evaluated whenever any step is"),
    _ESTIMATOR: _estimator,
    "algorithm.gamma": _with_critic(_to("algo.critic.gamma")),
    "algorithm.lam": _with_critic(_to("algo.critic.lam")),
    "algorithm.bi_level_gae": _with_critic(
        lambda given: (
            "algo.critic.turn_gamma="
            + (
                given.all.get("algorithm.high_level_gamma", "0.95") if given.value(bool) else "null"
            ),
            "",
        )
    ),
    "algorithm.high_level_gamma": _with_critic(
        _needing("algorithm.bi_level_gae", True, False, _to("algo.critic.turn_gamma"))
    ),
    "algorithm.norm_adv_by_std_in_grpo": _needing(
        _ESTIMATOR,
        "grpo",
        "grpo",
        _switch(("algo.advantage=grpo", ""), ("algo.advantage=dr_grpo", "")),
    ),
    "algorithm.kl_ctrl.kl_coef": _nothing("KL is never in the reward: algo.kl_coef is in the loss"),
    "agent_proxy.max_turn": _to("rollout.max_turns"),
    "agent_proxy.max_actions_per_turn": _to("env.actions_per_turn"),
    "agent_proxy.enable_think": _switch(
        ("rollout.require_think=true", ""),
        ("rollout.require_think=false", "a different task: env.prompt still asks for a map"),
    ),
    _MODE: _mode,
    _WINDOW: _window,
    "es_manager.format_penalty": _to("rollout.format_penalty"),
    "es_manager.think_quality_penalty": _number(
        "rollout.short_think_penalty", lambda x: 0 - abs(x)
    ),
    "es_manager.train.env_groups": _to("rollout.groups_per_step"),
    "es_manager.train.group_size": _to("rollout.episodes_per_group"),
    "es_manager.val.env_groups": _to(
        "eval.episodes", "a different task: these boards are held out"
    ),
    _ACTOR + "optim.lr": _to("optim.lr"),
    _ACTOR + "entropy_coeff": _to("algo.entropy_coef"),
    _ACTOR + "use_kl_loss": lambda given: (
        f"algo.kl_coef={given.all.get(_ACTOR + 'kl_loss_coef', 0.01) if given.value(bool) else 0}",
        "",
    ),
    _ACTOR + "kl_loss_coef": _needing(_ACTOR + "use_kl_loss", True, True, _to("algo.kl_coef")),
    _ACTOR + "clip_ratio_low": _to("algo.clip_low"),
    _ACTOR + "clip_ratio_high": _to("algo.clip_high"),
    _ACTOR + "loss_agg_mode": _choice(
        "algo.aggregation",
        {
            "token-mean": "token_mean",
            "seq-mean-token-mean": "sequence_mean",
            "seq-mean-token-sum": "constant",
            "seq-mean-token-sum-norm": "constant",
        },
    ),
    _ROLLOUT + "max_model_len": _to("rollout.max_context_tokens"),
    _ROLLOUT + "response_length": _to("rollout.max_reply_tokens"),
    _ROLLOUT + "temperature": _to("rollout.temperature"),
    _ROLLOUT + "gpu_memory_utilization": _nothing("sampler.cache_share sizes the cache"),
    _ROLLOUT + "tensor_model_parallel_size": _tensor_parallel,
    _ROLLOUT + "max_num_batched_tokens": _NO_SCHEDULER,
    _ROLLOUT + "enable_chunked_prefill": _NO_SCHEDULER,
    _ROLLOUT + "rollout_filter_value": lambda given: (
        ("" if _ROLLOUT + "rollout_filter_strategy" in given.all else "filter.strategy=top_p\n")
        + f"filter.value={given.text}",
        "",
    ),
    _ROLLOUT + "rollout_filter_strategy": _choice(
        "filter.strategy",
        {"top_p": "top_p", "top_k": "top_fraction", "top_k_abs": "top_count", "min_p": "min_p"},
    ),
    _ROLLOUT + "rollout_filter_type": _to("filter.prefer"),
    _ROLLOUT + "rollout_filter_metric": _choice(
        "filter.score",
        {"reward_variance": "std", "reward": "mean", "entropy": "entropy", "length": "length"},
    ),
    _ENV + "min_solution_steps": _to(
        "env.solution_steps",
        "a different task: ours bounds the true shortest solution, so boards are harder",
    ),
    _ENV + "search_depth": _nothing("boards are searched to the depth of env.solution_steps"),
    _ENV + "partial_obs_window": _to("env.view_radius"),
    _ENV + "show_position": _to("env.show_position"),
}
_SECTIONS = tuple({key.partition(".")[0] + "." for key in _TABLE if "." in key})


def translate(arguments: Sequence[str], config_name: str | None) -> tuple[list[str], list[str]]:
    """Returns the arguments with RAGEN's keys translated, and a note on each translation.

    Arguments that were already ours come last, so they win.
    """
    if config_name and config_name.removesuffix(".yaml") not in (_CONFIG_NAME, "config"):
        raise UserError(
            f"of RAGEN's configs, only {_CONFIG_NAME} has a counterpart: "
            f"in place of --config-name {config_name}, choose an experiment= or an env="
        )
    theirs, ours = {}, []
    for argument in arguments:
        key, equals, text = argument.lstrip("+").partition("=")
        if equals and key in _TABLE:
            theirs[key] = text
        elif equals and key.startswith(_SECTIONS):
            raise UserError(f"RAGEN's {key} has no translation here. {nearest(key, _TABLE)}")
        else:
            ours.append(argument)
    translated, notes = [], []
    whole_job = "model_path" in theirs or (config_name or "").startswith(_CONFIG_NAME)
    if whole_job and "experiment" not in keys_of(ours):
        translated.append(_RECIPE)
        notes.append(f"{_CONFIG_NAME} -> {_RECIPE} (it gives whatever the command does not set)")
    for key, text in theirs.items():
        overrides, remark = _TABLE[key](_Given(key, theirs))
        translated += overrides.splitlines()
        became = f"-> {' '.join(overrides.splitlines())}" if overrides else "has no effect"
        notes.append(f"{key}={text} {became}" + (f" ({remark})" if remark else ""))
    preset = next((own for own in ours if own.lstrip("+").startswith("algo=")), None)
    if preset and any(own.startswith(("algo", "filter.")) for own in translated):
        raise UserError(
            f"{preset} would be partly undone by RAGEN's keys for the algorithm and the filter: "
            "leave those out, or set single keys such as algo.advantage"
        )
    return [*dict.fromkeys(translated), *ours], notes
