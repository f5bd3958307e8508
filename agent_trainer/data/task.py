"""A task: problems, and the way to play one. Sources are written against this."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Mapping, Set
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agent_trainer.config.recipe import FrozenModelSettings
from agent_trainer.config.schema import Config, EpisodeConfig, TaskConfig
from agent_trainer.data.opponent import Opponent
from agent_trainer.data.problems import Problems
from agent_trainer.errors import UserError
from agent_trainer.hosting.host import Limits
from agent_trainer.plain import plain
from agent_trainer.rollout.branch import Branch, Past
from agent_trainer.rollout.model import Model
from agent_trainer.rollout.pacing import Pacer
from agent_trainer.rollout.policy import Policy
from agent_trainer.rollout.problem import Opening, Problem
from agent_trainer.rollout.runner import Edit, Runner
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Episode

_log = logging.getLogger(__name__)


@dataclass
class Stage:
    """What all the tasks of a run share."""

    config: Config
    model: Model
    stack: AsyncExitStack  # Closes what the tasks open.
    open_task: Callable[["Stage", TaskConfig], Awaitable["Task"]]
    frozen_models: dict[str, tuple[FrozenModelSettings, Model]] = field(default_factory=dict)
    is_prepared: bool = False  # Whether every source's `prepare` has run.

    def __post_init__(self) -> None:
        config, most = self.config, self.config.rollout.max_concurrent_episodes
        # More episodes at once would only be more work to lose at a stop.
        if config.sampler.backend == "api":
            most = min(most, config.sampler.max_batch_replies)
        self.training_pacer = Pacer(most, config.lockstep, config.task_timeout)
        # Paused training episodes must not keep an evaluation waiting.
        self.evaluation_pacer = Pacer(most, config.lockstep)
        self.hosting = Limits(config.rollout.env_timeout_seconds, config.rollout.max_processes)


@dataclass(frozen=True)
class Seat:
    """One episode that is about to be played."""

    episode: Episode  # With no turns yet.
    policy: Policy
    seed: int
    opponents: Mapping[str, Opponent] = field(default_factory=dict)  # By their seats in a game.


class Task(ABC):
    """An environment or a dataset, ready to play. A `Source` is given one as `self.task`.

        problem = task.problems.training(index)
        episodes = await task.play(problem, {f"{task.prefix}{index}-0": 1234})

    It has these attributes:

    - `name`, which labels its metrics, and `prefix`, which starts the ids of its groups.
    - `problems`, which gives each training and held-out `Problem` by its number.
    - `seed`, which is the run's, or in a mix one derived from it for this task.
    - `players`, the names of the seats if it is a game of several players, and otherwise empty.
    - `limits`, its `rollout` keys, and `settings`, all its keys. `config` is the run's config.
    """

    problems: Problems
    players: tuple[str, ...] = ()

    def __init__(self, stage: Stage, settings: TaskConfig) -> None:
        self._stage, self.settings, self.config = stage, settings, stage.config
        self.name: str = settings.env_args.name
        self.limits: EpisodeConfig = settings.rollout
        in_mix, seed = bool(self.config.tasks), self.config.run.seed
        self.prefix = f"{self.name}/" if in_mix else ""
        self.seed = derive_seed(seed, self.name) if in_mix else seed
        self._variants: list[Task] = []
        self._has_mixed_groups = False

    async def play(
        self,
        problem: Problem,
        seeds: Mapping[str, int],
        *,
        evaluation: bool = False,
        model: Model | None = None,
        edit: Edit | None = None,
        opponents: Mapping[str, Opponent] | None = None,
        agent: str | None = None,
        branch: Branch | None = None,
    ) -> list[Episode]:
        """Plays one problem once for each entry of `seeds`, which maps an episode's id to its seed.

        The episodes run concurrently, and a dataset's rewards score them as one group. An error in
        the user's code is returned as a failed episode.

        - `evaluation` samples at `eval.temperature`.
        - `model`, from `add_frozen_model`, samples in place of the trained model.
        - `edit` takes the messages of each prompt, and returns the messages to use.
        - `opponents` maps some `players` to results of `open_opponent`. The model takes the rest.
        - `agent` replaces `eval.agent`, as in `random` for a baseline.
        - `branch` continues an earlier episode. Pass that episode's `edit` and `opponents` too.
        """
        opponents, agent = opponents or {}, agent or ("model" if model else self.config.eval.agent)
        if unknown := opponents.keys() - set(self.players):
            raise UserError(f"{self.name} has no seat {min(unknown)}: choose from task.players")
        if branch and agent != "model":
            raise UserError(f"only a model plays on from a branch, and not the {agent} agent")
        if agent != "model":
            seats = self._seats(problem, seeds, partial(Policy, self.limits), opponents)
            return await self._play_baseline(agent, problem, seats, self._runner(evaluation))
        policy = partial(self.policy, evaluation=evaluation, model=model)
        seats = self._seats(problem, seeds, policy, opponents, branch)
        episodes = await self._play(problem, seats, self._runner(evaluation), edit)
        begun = [episode for episode in episodes if episode.turns]
        may_differ = edit or opponents  # Either may give each episode a first prompt of its own.
        self._expect_one_problem(
            {(e.problem_id, "" if may_differ else e.turns[0].prompt) for e in begun}
        )
        return episodes

    def policy(self, seed: int, *, evaluation: bool = False, model: Model | None = None) -> Policy:
        """A `Policy` for an episode that the caller conducts itself, within this task's limits."""
        return (model or self._stage.model)._policy(self.limits, seed, evaluation)

    @abstractmethod
    async def opening(self, problem: Problem) -> Opening:
        """What the model first sees of a problem. Raises `HookError` if it cannot start."""

    def can(self, method: str) -> bool:
        """Whether the environment has one of the optional methods, such as `teacher`."""
        return False

    def add_frozen_model(
        self, key: str, settings: FrozenModelSettings, *, timeout_seconds: float | None = None
    ) -> Model:
        """Asks for a model that never learns. Call it in `Source.prepare`, before weights load.

        `key` names it in messages. The tasks of a mix that give the same key share one model.
        A request to an API is sent again if it has no answer after `timeout_seconds`.
        """
        if self._stage.is_prepared and key not in self._stage.frozen_models:
            raise UserError(f"it is too late to load the model {key}: add it in Source.prepare")
        temperature = settings.temperature
        model = Model(temperature, temperature, settings.max_reply_tokens, timeout_seconds)
        return self._stage.frozen_models.setdefault(key, (settings, model))[1]

    async def open_opponent(self, name: str) -> Opponent:
        """A fixed player for a game. Call it in `Source.prepare`.

        `name` is `random`, a function as `file.py:name`, a model's hub name or folder, or
        `MODEL@URL` for a model behind an API.
        """
        raise UserError(f"{self.name} is no game of several players, so it has no opponent")

    async def open_variant(self, name: str, env_id: str, **limits: Any) -> "Task":
        """Opens another environment with this one's arguments, as the task `<this task>/<name>`.

        Call it in `Source.prepare`. `limits` replace `rollout` keys. The variant's teacher takes
        part in the warm start.
        """
        if unknown := limits.keys() - EpisodeConfig.model_fields.keys():
            known = ", ".join(EpisodeConfig.model_fields)
            raise UserError(f"open_variant has no limit {min(unknown)}: choose from {known}")
        env = self.settings.env_args.model_copy(
            update={"name": f"{self.name}/{name}", "id": env_id}
        )
        changes = {"env_args": env, "rollout": self.limits.model_copy(update=limits)}
        variant = await self._stage.open_task(self._stage, self.settings.model_copy(update=changes))
        self._variants.append(variant)
        return variant

    async def demonstrate(self, name: str, problem: Problem, seed: int) -> Episode:
        """An episode that no model plays: the teacher's, if the environment has one.

        Its turns have the prompts and the token ids that the model's would have.
        """
        [episode] = await self.play(problem, {name: seed})
        return episode

    @abstractmethod
    async def _open(self) -> None:
        """Loads and checks the user's code and data, and sets `problems`."""

    @abstractmethod
    async def _play(
        self, problem: Problem, seats: list[Seat], runner: Runner, edit: Edit | None
    ) -> list[Episode]: ...

    @abstractmethod
    async def _texts(self) -> list[str]:
        """Text of this task, from training problems only, to fit a tokenizer to."""

    async def _play_baseline(
        self, agent: str, problem: Problem, seats: list[Seat], runner: Runner
    ) -> list[Episode]:
        raise UserError(f"only a model can play {self.name}: set eval.agent=model")

    def _input_digests(self) -> dict[str, str]:
        """Digests of inputs that are not files, such as a hub dataset, by a name for messages."""
        return {}

    @property
    def _is_only_evaluated(self) -> bool:
        return not (self.settings.weight or self.settings.last_weight)

    @property
    def _warms_up(self) -> bool:
        """Whether the warm start imitates its teacher."""
        return self.can("teacher") and not self._is_only_evaluated

    @property
    def _opens_alike(self) -> bool:
        """Whether all episodes of one problem should begin with the same prompt."""
        return True

    def _expect_one_problem(self, openings: Set[Hashable]) -> None:
        """Warns, once, if the episodes of one problem had several different `openings`."""
        if len(openings) > 1 and self._opens_alike and not self._has_mixed_groups:
            self._has_mixed_groups = True
            _log.warning(
                "one seed started %s in %d different ways, so a group does not hold one problem, "
                "and its advantages compare the problems and not the replies. Make reset() draw "
                "only from its seed or its row, as through super().reset(seed=seed) and "
                "self.np_random",
                *(self.name, len(openings)),
            )

    def _runner(self, evaluation: bool) -> Runner:
        stage = self._stage
        return Runner(self.name, stage.evaluation_pacer if evaluation else stage.training_pacer)

    def _seats(
        self,
        problem: Problem,
        seeds: Mapping[str, int],
        policy: Callable[[int], Policy],
        opponents: Mapping[str, Opponent],
        branch: Branch | None = None,
    ) -> list[Seat]:
        start: Any = {
            "reset_seed": problem.seed,
            "reset_options": plain(problem.options),
            "opponents": {seat: opponent.name for seat, opponent in opponents.items()},
        }
        if branch:
            start |= {"parent_id": branch.episode.id, "shared_turns": int(branch.shared_turns)}
        seats = []
        for name, given in seeds.items():
            own = policy(seed := int(given))
            if branch:  # It samples with its own seed, but the environment keeps the parent's.
                own._past, seed = Past(branch, seed), branch.episode.random_seed or 0
            episode = Episode(name, problem.id, (), "terminated", random_seed=seed, **start)
            seats.append(Seat(episode, own, seed, opponents))
        return seats


def with_variants(tasks: list[Task]) -> list[Task]:
    return [*tasks, *(variant for task in tasks for variant in task._variants)]


def splits(tasks: list[Task]) -> dict[str, dict[str, int]]:
    return {task.name: task.problems._split for task in tasks}
