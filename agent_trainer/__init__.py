"""Multi-turn reinforcement learning for language-model agents.

    import agent_trainer as at

    run = at.train("run.steps=20", dataset=rows, rewards=[exact])

The names in `__all__` are public. Each is imported when it is first used, so importing the
package is quick and changes nothing in the process.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from agent_trainer.algo.advantage_hook import Advantage as Advantage
    from agent_trainer.algo.advantage_hook import AdvantageBatch as AdvantageBatch
    from agent_trainer.algo.advantage_hook import advantage as advantage
    from agent_trainer.algo.loss_hook import Loss as Loss
    from agent_trainer.algo.loss_hook import LossInputs as LossInputs
    from agent_trainer.algo.loss_hook import loss as loss
    from agent_trainer.api import evaluate as evaluate
    from agent_trainer.api import evaluate_async as evaluate_async
    from agent_trainer.api import open_run as open_run
    from agent_trainer.api import open_run_async as open_run_async
    from agent_trainer.api import replay as replay
    from agent_trainer.api import replay_async as replay_async
    from agent_trainer.api import train as train
    from agent_trainer.api import train_async as train_async
    from agent_trainer.chat.tool_schemas import tool_schema as tool_schema
    from agent_trainer.concurrency import together as together
    from agent_trainer.config.recipe import FrozenModelSettings as FrozenModelSettings
    from agent_trainer.config.recipe import RecipeSettings as RecipeSettings
    from agent_trainer.config.schema import Config as Config
    from agent_trainer.config.section import Affects as Affects
    from agent_trainer.data.hooks import RewardFactory as RewardFactory
    from agent_trainer.data.hooks import Taskset as Taskset
    from agent_trainer.data.opponent import Opponent as Opponent
    from agent_trainer.data.problems import Problems as Problems
    from agent_trainer.data.source import Player as Player
    from agent_trainer.data.source import Source as Source
    from agent_trainer.data.task import Task as Task
    from agent_trainer.errors import UserError as UserError
    from agent_trainer.recipes.judge import Judge as Judge
    from agent_trainer.recipes.mcp_server import McpServer as McpServer
    from agent_trainer.replaying.result import Chance as Chance
    from agent_trainer.replaying.result import Change as Change
    from agent_trainer.replaying.result import Replay as Replay
    from agent_trainer.rollout.branch import Branch as Branch
    from agent_trainer.rollout.model import Model as Model
    from agent_trainer.rollout.outcome import Outcome as Outcome
    from agent_trainer.rollout.outcome import Rollout as Rollout
    from agent_trainer.rollout.policy import Endpoint as Endpoint
    from agent_trainer.rollout.policy import LimitReached as LimitReached
    from agent_trainer.rollout.policy import Policy as Policy
    from agent_trainer.rollout.problem import Opening as Opening
    from agent_trainer.rollout.problem import Problem as Problem
    from agent_trainer.rollout.rewards import Reward as Reward
    from agent_trainer.rollout.tool_rollout import Tool as Tool
    from agent_trainer.rollout.toolbox import Toolbox as Toolbox
    from agent_trainer.run import Run as Run
    from agent_trainer.seeds import derive_seed as derive_seed
    from agent_trainer.trajectory import Episode as Episode
    from agent_trainer.trajectory import Group as Group
    from agent_trainer.trajectory import Turn as Turn
    from agent_trainer.trajectory import pass_rate as pass_rate
    from agent_trainer.user_code.faults import HookError as HookError

_NAMES_BY_MODULE = {
    "algo.advantage_hook": ("Advantage", "AdvantageBatch", "advantage"),
    "algo.loss_hook": ("Loss", "LossInputs", "loss"),
    "api": (
        "evaluate",
        "evaluate_async",
        "open_run",
        "open_run_async",
        "replay",
        "replay_async",
        "train",
        "train_async",
    ),
    "chat.tool_schemas": ("tool_schema",),
    "concurrency": ("together",),
    "config.recipe": ("FrozenModelSettings", "RecipeSettings"),
    "config.schema": ("Config",),
    "config.section": ("Affects",),
    "data.hooks": ("RewardFactory", "Taskset"),
    "data.opponent": ("Opponent",),
    "data.problems": ("Problems",),
    "data.source": ("Player", "Source"),
    "data.task": ("Task",),
    "errors": ("UserError",),
    "recipes.judge": ("Judge",),
    "recipes.mcp_server": ("McpServer",),
    "replaying.result": ("Chance", "Change", "Replay"),
    "rollout.branch": ("Branch",),
    "rollout.model": ("Model",),
    "rollout.outcome": ("Outcome", "Rollout"),
    "rollout.policy": ("Endpoint", "LimitReached", "Policy"),
    "rollout.problem": ("Opening", "Problem"),
    "rollout.rewards": ("Reward",),
    "rollout.tool_rollout": ("Tool",),
    "rollout.toolbox": ("Toolbox",),
    "run": ("Run",),
    "seeds": ("derive_seed",),
    "trajectory": ("Episode", "Group", "Turn", "pass_rate"),
    "user_code.faults": ("HookError",),
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

# A config section can be declared only in `recipes/`, so these two are not promised to users.
__all__ = sorted(_MODULES.keys() - {"Affects", "RecipeSettings"})


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
