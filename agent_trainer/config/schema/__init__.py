"""Types and bounds of the config. `config/` gives each key its default and its explanation."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, create_model

from agent_trainer.config.recipe import RecipeSettings, installed_recipes
from agent_trainer.config.schema.algo import AlgoConfig, CorrectionConfig, CriticConfig, GigpoConfig
from agent_trainer.config.schema.cluster import ClusterConfig
from agent_trainer.config.schema.diagnostics import DiagnosticsConfig
from agent_trainer.config.schema.env import DatasetConfig, EnvConfig, TaskConfig
from agent_trainer.config.schema.filter import FilterConfig
from agent_trainer.config.schema.gateway import GatewayConfig
from agent_trainer.config.schema.model import LoraConfig, ModelConfig, TinyConfig
from agent_trainer.config.schema.modes import CheckConfig, CollectConfig, EvalConfig, ReplayConfig
from agent_trainer.config.schema.optim import LearnerConfig, OptimConfig
from agent_trainer.config.schema.rollout import EpisodeConfig, RolloutConfig
from agent_trainer.config.schema.run import LogConfig, RunConfig
from agent_trainer.config.schema.sampler import SamplerConfig
from agent_trainer.config.schema.warm_start import WarmStartConfig
from agent_trainer.config.section import Section


class _CoreConfig(Section):
    mode: Literal["train", "eval", "check", "collect", "replay"]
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
    collect: CollectConfig
    eval: EvalConfig
    log: LogConfig
    check: CheckConfig
    # The first release had neither of these sections.
    diagnostics: DiagnosticsConfig = Field(default_factory=dict, validate_default=True)
    replay: ReplayConfig = Field(default_factory=dict, validate_default=True)

    @property
    def mix(self) -> dict[str, TaskConfig]:
        """The tasks by name. A single `env` is a mix of one."""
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
        """The names of the tasks that the trainer plays itself."""
        return self.mix.keys() - self.outside.keys()

    @property
    def recipes(self) -> dict[str, RecipeSettings]:
        """The recipes that this run uses, by the names of their sections."""
        return {name: value for name, value in self if isinstance(value, RecipeSettings)}

    @property
    def trains(self) -> bool:
        """Whether the settings are for training. That includes `mode=check`, which checks them."""
        return self.mode in ("train", "check")

    @property
    def compares_episodes(self) -> bool:
        """Whether the algo or the filter is known to need several episodes in a group."""
        return self.filter.needs_reward_variance or self.algo.compares_episodes

    @property
    def eval_every(self) -> int:
        """Steps between evaluations, or 0 if all tasks are outside ones, which clients evaluate."""
        return self.run.eval_every if self.local else 0

    def evaluates(self, step: int) -> bool:
        """Whether training evaluates the weights after this step."""
        return self.run.is_due(step, self.eval_every)

    @property
    def synchronous(self) -> bool:
        """Whether each step samples exactly its own batch, with no work running ahead."""
        extra = self.trains and any(
            (task.rollout.oversampling or 1) > 1 for task in self.mix.values()
        )
        timed = any(not recipe.repeatable for recipe in self.recipes.values())
        return self.mode == "eval" or not (
            self.rollout.max_staleness or extra or self.outside or timed
        )

    @property
    def lockstep(self) -> bool:
        return self.run.deterministic and self.synchronous and self.sampler.backend != "api"

    @property
    def task_timeout(self) -> float | None:
        """How long a step waits for one task of a mix. It is None, no limit, for a lone task."""
        return self.rollout.task_timeout_seconds if len(self.tasks) > 1 else None

    @property
    def samplers_apart(self) -> int:
        """The number of samplers with devices of their own, which only training has."""
        return self.cluster.samplers if self.trains else 0

    @property
    def sampler_has_copy(self) -> bool:
        """Whether a sampler has weights of its own, which the learner must send it."""
        return self.sampler.backend == "vllm" or self.cluster.learners + self.samplers_apart > 1

    @property
    def applied_correction(self) -> CorrectionConfig:
        if self.correction.level != "auto":
            return self.correction
        # Outside data can come back after a restart, from weights that no longer exist.
        level = "token" if self.rollout.max_staleness or self.outside else "none"
        return self.correction.model_copy(update={"level": level})


_RECIPE_FIELDS: dict[str, Any] = {
    name: (settings | None, None) for name, settings in installed_recipes().items()
}
_RecipeSections: Any = create_model("_RecipeSections", __base__=Section, **_RECIPE_FIELDS)


class Config(_RecipeSections, _CoreConfig):
    """A run's whole config, with one attribute for each section, as in `config.run.seed`."""


def flatten(tree: Config | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in (tree.model_dump(mode="json") if isinstance(tree, Config) else tree).items():
        is_section = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return flat
