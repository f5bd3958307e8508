"""Types and bounds of the config. `config/` gives each key its default and its explanation."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

Count = Annotated[int, Field(ge=1, strict=True)]
Whole = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]
Penalty = Annotated[float, Field(le=0, strict=True)]
Text = Annotated[str, Field(min_length=1)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]

Schedule = Literal["constant", "linear", "cosine"]
Bounds = tuple[NonNegative, Positive]

_URL = r"https?://([\w.-]+|\[[\w:.]+\])(:\d{1,5})?(/[^\s?#]*)?"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class RunConfig(_Section):
    name: Text
    dir: Text | None
    seed: Whole
    steps: Whole
    save_every: Whole
    eval_every: Whole
    keep_last: Count
    keep_every: Whole
    fork_from: Text | None
    deterministic: bool
    stop_on_collapse: bool


class TinyConfig(_Section):
    layers: Count
    width: Count
    heads: Count

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError("model.tiny.width must be a multiple of twice model.tiny.heads")
        return self


class LoraConfig(_Section):
    rank: Whole
    alpha: Count


class ModelConfig(_Section):
    path: Text | None
    tiny: TinyConfig | None
    device: Literal["auto", "cpu", "cuda"]
    dtype: Literal["float32", "bfloat16"]
    lora: LoraConfig
    chat_template: Text | None
    template_args: dict[str, Any]

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.path is None and self.tiny is None:
            raise ValueError("no model is named: set model.path, or choose model=tiny")
        return self


class EnvConfig(_Section):
    """Any further key is an argument of the environment, and is checked against it."""

    model_config = ConfigDict(extra="allow")
    name: Text
    id: Text

    @property
    def args(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def outside(self) -> bool:
        """Whether its groups come through the gateway."""
        return self.id in ("swarm", "atropos")

    @model_validator(mode="after")
    def _outside_tasks_take_no_arguments(self) -> Self:
        if self.outside and self.args:
            raise ValueError(
                f"env.{next(iter(self.args))} has no effect, because the environments of "
                f"env={self.id} run outside the trainer: remove it"
            )
        return self


class WarmStartConfig(_Section):
    steps: Whole
    episodes_per_step: Count
    lr: Positive
    random_action_share: Share
    data: Text | None

    @model_validator(mode="after")
    def _data_is_used(self) -> Self:
        if self.data and not self.steps:
            raise ValueError("warm_start.data has no effect without steps: set warm_start.steps")
        return self


class EpisodeConfig(_Section):
    """The keys under `rollout` that each task of a mix may set for itself."""

    episodes_per_group: Count
    max_turns: Count
    history_turns: Whole | None
    max_reply_tokens: Count
    max_context_tokens: Count
    require_think: bool
    format_penalty: Penalty
    short_think_penalty: Penalty
    oversampling: Annotated[float, Field(ge=1, strict=True)] | None

    @model_validator(mode="after")
    def _leaves_room_for_a_prompt(self) -> Self:
        if self.max_reply_tokens >= self.max_context_tokens:
            raise ValueError(
                "rollout.max_context_tokens covers prompt and reply together: "
                "raise it above rollout.max_reply_tokens"
            )
        return self


class RolloutConfig(EpisodeConfig):
    groups_per_step: Count
    temperature: Positive
    max_concurrent_episodes: Count
    env_timeout_seconds: Positive
    task_timeout_seconds: Positive
    max_staleness: Whole
    publish_every: Count
    max_regenerations: Whole
    continue_replies: bool
    carry_episodes: bool

    @model_validator(mode="after")
    def _publishes_in_time(self) -> Self:
        if self.publish_every > self.max_staleness + 1:
            raise ValueError(
                f"under rollout.publish_every={self.publish_every} data lags by up to "
                f"{self.publish_every - 1} step(s): raise rollout.max_staleness to that"
            )
        return self


class TaskConfig(_Section):
    env: Text
    env_args: EnvConfig
    rollout: EpisodeConfig
    weight: NonNegative = 1.0
    schedule: Schedule = "constant"
    final_weight: NonNegative | None = None
    schedule_steps: Count = 1

    @property
    def last_weight(self) -> float:
        return self.weight if self.final_weight is None else self.final_weight

    @model_validator(mode="after")
    def _schedule_has_an_end(self) -> Self:
        if (self.schedule == "constant") != (self.final_weight is None):
            raise ValueError(
                "final_weight goes with schedule=linear or cosine: set both or neither"
            )
        return self


class FilterConfig(_Section):
    strategy: Literal["none", "top_p", "top_fraction", "top_count", "min_p"]
    value: Positive
    score: Literal["std", "mean", "entropy", "length"]
    prefer: Literal["largest", "smallest"]
    softmax: bool
    resample_rounds: Whole

    @property
    def needs_spread(self) -> bool:
        return self.resample_rounds > 0 or (self.strategy != "none" and self.score == "std")

    @model_validator(mode="after")
    def _value_suits_strategy(self) -> Self:
        if self.strategy == "top_count" and self.value != int(self.value):
            raise ValueError("filter.value counts groups under top_count: give a whole number")
        if self.strategy in ("top_fraction", "min_p") and self.value > 1:
            raise ValueError(f"filter.value is a share under {self.strategy}: give at most 1")
        if self.strategy == "none" and self.value != 1:
            raise ValueError("filter.value has no effect without a filter: set filter.strategy")
        return self


class CriticConfig(_Section):
    gamma: Share
    lam: Share
    turn_gamma: Share | None
    warmup_steps: Whole


class GigpoConfig(_Section):
    gamma: Share
    step_weight: NonNegative


class AlgoConfig(_Section):
    advantage: Literal["grpo", "dr_grpo", "rloo", "gigpo", "gae"]
    critic: CriticConfig | None
    gigpo: GigpoConfig | None
    surrogate: Literal["clipped", "gspo", "cispo", "sapo", "opsd"]
    sapo_tau: tuple[Positive, Positive]
    clip_low: Share
    clip_high: NonNegative
    kl_coef: NonNegative
    entropy_coef: NonNegative
    aggregation: Literal["token_mean", "sequence_mean", "constant", "micro_token_mean"]
    minibatch_episodes: Count | None
    epochs: Count

    @model_validator(mode="after")
    def _sections_go_with_their_advantage(self) -> Self:
        if (self.advantage == "gae") != (self.critic is not None):
            raise ValueError("algo.advantage=gae and algo.critic go together: choose algo=ppo")
        if (self.advantage == "gigpo") != (self.gigpo is not None):
            raise ValueError("algo.advantage=gigpo and algo.gigpo go together: choose algo=gigpo")
        return self


class CorrectionConfig(_Section):
    level: Literal["auto", "none", "token", "sequence", "geometric"]
    mode: Literal["truncate", "mask"]
    bounds: Bounds
    veto: Bounds | None

    @property
    def removes_tokens(self) -> bool:
        return self.mode == "mask" or self.veto is not None

    @model_validator(mode="after")
    def _bounds_admit_fresh_data(self) -> Self:
        for name, bounds in (("bounds", self.bounds), ("veto", self.veto)):
            if bounds and not (bounds[0] <= 1 <= bounds[1] and bounds[0] < bounds[1]):
                raise ValueError(f"correction.{name} must be [low, high] around 1, as in [0.5,2]")
        return self


class OptimConfig(_Section):
    name: Literal["adamw", "muon"]
    lr: Positive
    critic_lr: Positive
    weight_decay: NonNegative
    max_grad_norm: Positive
    warmup_steps: Whole
    schedule: Schedule
    decay_steps: Count
    final_lr_share: Share


class LearnerConfig(_Section):
    packing: Literal["tree", "rows"]
    micro_batch_tokens: Count
    recompute_activations: bool


class SamplerConfig(_Section):
    backend: Literal["native", "vllm", "api"]
    max_batch_replies: Count
    cache_mb: Positive
    tensor_parallel: Count
    base_url: Text | None
    retries: Whole

    @model_validator(mode="after")
    def _url_goes_with_the_api(self) -> Self:
        if self.base_url and self.backend != "api":
            raise ValueError("sampler.base_url has no effect on a local model: add sampler=api")
        if self.backend == "api" and not re.fullmatch(_URL, self.base_url or ""):
            raise ValueError(
                "sampler=api needs sampler.base_url, as in http://127.0.0.1:8000/v1, with no query "
                "or password: the key comes from OPENAI_API_KEY"
            )
        return self

    @model_validator(mode="after")
    def _only_vllm_spans_devices(self) -> Self:
        if self.tensor_parallel > 1 and self.backend != "vllm":
            raise ValueError("sampler.tensor_parallel needs vLLM: add sampler=vllm")
        return self


class ClusterConfig(_Section):
    backend: Literal["ray", "inline"]
    threads: Count | None
    learners: Count
    samplers: Whole
    address: Text | None
    interface: Text | None
    rendezvous_port: Annotated[int, Field(ge=1, le=65535, strict=True)] | None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.backend == "inline" and (self.learners > 1 or self.samplers or self.address):
            raise ValueError(
                "cluster.learners, cluster.samplers and cluster.address need Ray: set cluster=ray"
            )
        port = re.fullmatch(r"(?:[\w.-]+|\[[\w:]+\]):(\d+)", self.address or "")
        if self.address and not (port and int(port[1]) < 2**16):
            raise ValueError("cluster.address must be the Ray head's host:port, as in node1:6379")
        return self


class ChallengerConfig(_Section):
    kind: Text
    task: Text | None
    proposals_per_group: Count
    max_turns: Count
    target_pass_rate: Share
    tolerance: Positive
    pass_band: tuple[Share, Share]

    @model_validator(mode="after")
    def _band_is_a_range(self) -> Self:
        if self.pass_band[0] >= self.pass_band[1]:
            raise ValueError("challenger.pass_band must be [low, high], as in [0,1]")
        return self


class FrozenModelConfig(_Section):
    path: Text | None
    backend: Literal["native", "vllm", "api"]
    base_url: Text | None
    temperature: NonNegative
    max_reply_tokens: Count

    @model_validator(mode="after")
    def _url_goes_with_the_api(self) -> Self:
        is_url = re.fullmatch(_URL, self.base_url or "")
        if not is_url if self.backend == "api" else self.base_url:
            raise ValueError(
                "skill.executor and skill.teacher take backend=api and a base_url together, as in "
                "http://127.0.0.1:8000/v1, with no password: the key comes from OPENAI_API_KEY"
            )
        return self


class SkillConfig(_Section):
    style: Text
    attempts: Count
    length_penalty: NonNegative
    reflexion: bool
    placebo: Text
    min_gain: Share
    max_characters: Count
    executor: FrozenModelConfig
    teacher: FrozenModelConfig

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.length_penalty >= 1 / self.attempts:
            raise ValueError(
                "a short skill must never beat one that passes more often: lower "
                f"skill.length_penalty below {1 / self.attempts:g}"
            )
        if not self.executor.path:
            raise ValueError("no executor is named: set skill.executor.path")
        if self.teacher.path and not self.reflexion:
            raise ValueError("the teacher diagnoses failed attempts: set skill.reflexion=true")
        return self


class CollectConfig(_Section):
    shards: Count
    shard: Whole
    skip_ids: Text | None

    @model_validator(mode="after")
    def _shard_exists(self) -> Self:
        if self.shard >= self.shards:
            raise ValueError(
                f"collect.shard counts from 0: give one below collect.shards={self.shards}"
            )
        return self


class GatewayConfig(_Section):
    host: Text
    port: Annotated[int, Field(ge=0, le=65535, strict=True)]
    collection: Literal[
        "finish_enough_tasks",
        "finish_enough_non_dummy_tasks",
        "finish_enough_episodes",
        "any_client_agree_sync_weight",
        "all_clients_agree_sync_weight",
    ]
    episode_timeout_seconds: Positive
    client_timeout_seconds: Positive
    max_open_episodes: Count
    max_queued_groups: Count
    max_body_mb: Positive

    @field_validator("collection", mode="before")
    @classmethod
    def _also_by_its_name_in_agentjet(cls, name: Any) -> Any:
        return name.removeprefix("rollout_until_") if isinstance(name, str) else name

    @property
    def by_agreement(self) -> bool:
        return "agree" in self.collection


class CheckConfig(_Section):
    device_gb: Positive | None
    fetch_model: bool


class EvalConfig(_Section):
    episodes: Count
    temperature: NonNegative
    agent: Literal["model", "random", "teacher", "optimal"]
    repeats: Count
    capacity_share: Annotated[float, Field(gt=0, le=1, strict=True)] | None

    @model_validator(mode="after")
    def _repeats_differ(self) -> Self:
        if self.repeats > 1 and self.agent == "model" and not self.temperature:
            raise ValueError("greedy eval.repeats are all the same: raise eval.temperature above 0")
        return self


class LogConfig(_Section):
    wandb: Literal["disabled", "offline", "online"]
    wandb_project: Text
    token_ids: bool
    report: bool


class Config(_Section):
    mode: Literal["train", "eval", "check", "collect"]
    run: RunConfig
    model: ModelConfig
    env: EnvConfig | None  # None in a mix.
    tasks: dict[str, TaskConfig]
    warm_start: WarmStartConfig
    rollout: RolloutConfig
    filter: FilterConfig
    algo: AlgoConfig
    correction: CorrectionConfig
    optim: OptimConfig
    learner: LearnerConfig
    sampler: SamplerConfig
    cluster: ClusterConfig
    gateway: GatewayConfig
    challenger: ChallengerConfig | None
    skill: SkillConfig | None
    collect: CollectConfig
    eval: EvalConfig
    log: LogConfig
    check: CheckConfig

    @property
    def mix(self) -> dict[str, TaskConfig]:
        """By name. One `env` is a mix of one."""
        if self.env is None:
            return self.tasks
        return {
            self.env.name: TaskConfig(env=self.env.name, env_args=self.env, rollout=self.rollout)
        }

    @property
    def outside(self) -> dict[str, TaskConfig]:
        """The tasks whose groups come through the gateway."""
        return {name: task for name, task in self.mix.items() if task.env_args.outside}

    @property
    def local(self) -> set[str]:
        """The names of the other tasks."""
        return self.mix.keys() - self.outside.keys()

    @property
    def challenged(self) -> str | None:
        """The task whose problems the model sets itself."""
        return (self.challenger.task or next(iter(self.mix))) if self.challenger else None

    @property
    def trains(self) -> bool:
        """`mode=check` checks a training run."""
        return self.mode in ("train", "check")

    @property
    def synchronous(self) -> bool:
        """Whether a step plays its own batch and nothing more."""
        extra = any((task.rollout.oversampling or 1) > 1 for task in self.mix.values())
        return self.mode == "eval" or not (
            self.rollout.max_staleness or extra or self.outside or self.skill
        )

    @property
    def lockstep(self) -> bool:
        return self.run.deterministic and self.synchronous and self.sampler.backend != "api"

    @property
    def task_timeout(self) -> float | None:
        """A task that has no other to stand in for it is waited for."""
        return self.rollout.task_timeout_seconds if len(self.tasks) > 1 else None

    @property
    def samplers_apart(self) -> int:
        """Samplers with devices of their own. Only training has a learner to keep apart from."""
        return self.cluster.samplers if self.trains else 0

    @property
    def sampler_has_copy(self) -> bool:
        """Whether a sampler has weights of its own, which the learner must send it."""
        return self.sampler.backend == "vllm" or self.cluster.learners + self.samplers_apart > 1

    @property
    def applied_correction(self) -> CorrectionConfig:
        if self.correction.level != "auto":
            return self.correction
        level = "token" if self.rollout.max_staleness else "none"
        return self.correction.model_copy(update={"level": level})


def flatten(tree: Config | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in (tree.model_dump(mode="json") if isinstance(tree, Config) else tree).items():
        is_section = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat
