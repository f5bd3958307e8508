"""Types and bounds of the config. `config/` gives each key its default and its explanation."""

from collections.abc import Mapping
from typing import Any, Literal

from agent_trainer.schema.kinds import Section
from agent_trainer.schema.learning import (
    AlgoConfig,
    CorrectionConfig,
    CriticConfig,
    FilterConfig,
    GigpoConfig,
    LearnerConfig,
    LoraConfig,
    ModelConfig,
    OptimConfig,
    TinyConfig,
    WarmStartConfig,
)
from agent_trainer.schema.playing import (
    ChallengerConfig,
    CollectConfig,
    EnvConfig,
    EpisodeConfig,
    EvalConfig,
    FrozenModelConfig,
    RolloutConfig,
    SkillConfig,
    TaskConfig,
)
from agent_trainer.schema.running import (
    CheckConfig,
    ClusterConfig,
    GatewayConfig,
    LogConfig,
    RunConfig,
    SamplerConfig,
)


class Config(Section):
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
