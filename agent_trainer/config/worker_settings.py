"""The settings sent to a worker. It may be on another machine, so they hold no task or data."""

from dataclasses import dataclass

from agent_trainer.config.schema import (
    AlgoConfig,
    Config,
    CorrectionConfig,
    LearnerConfig,
    ModelConfig,
    OptimConfig,
    SamplerConfig,
)


@dataclass(frozen=True)
class WorkerSettings:
    model: ModelConfig
    sampler: SamplerConfig
    learner: LearnerConfig
    algo: AlgoConfig
    optim: OptimConfig
    correction: CorrectionConfig
    trains: bool
    seed: int
    deterministic: bool
    threads: int | None
    temperature: float
    max_context_tokens: int
    max_episode_tokens: int
    has_samplers_apart: bool
    sampler_has_copy: bool

    @classmethod
    def of(cls, config: Config) -> "WorkerSettings":
        # Advantages are computed in the main process, so that function does not have to travel.
        algo = config.algo.model_copy(update={"advantage": str(config.algo.advantage)})
        return cls(
            model=config.model,
            sampler=config.sampler,
            learner=config.learner,
            algo=algo,
            optim=config.optim,
            correction=config.applied_correction,
            trains=config.mode == "train",
            seed=config.run.seed,
            deterministic=config.run.deterministic,
            threads=config.cluster.threads,
            temperature=config.rollout.temperature,
            max_context_tokens=config.rollout.max_context_tokens,
            max_episode_tokens=config.rollout.max_turns * config.rollout.max_reply_tokens,
            has_samplers_apart=config.samplers_apart > 0,
            sampler_has_copy=config.sampler_has_copy,
        )
