"""A gymnasium environment as a task."""

import asyncio
from contextlib import aclosing, nullcontext
from functools import partial
from typing import Any

from agent_trainer.concurrency import together
from agent_trainer.config.recipe import FrozenModelSettings
from agent_trainer.data.opponent import Opponent
from agent_trainer.data.problems import Problems
from agent_trainer.data.task import Seat, Task
from agent_trainer.errors import UserError
from agent_trainer.hosting.call import is_async
from agent_trainer.hosting.host import Host, Placement
from agent_trainer.hosting.random_state import own_random_state
from agent_trainer.rollout.adapters.env_loading import env_builder
from agent_trainer.rollout.adapters.gym import Abilities, EnvAdapter
from agent_trainer.rollout.adapters.opponent import OpponentAdapter
from agent_trainer.rollout.gym_rollout import GymRollout, Participant, reset, system_prompt
from agent_trainer.rollout.policy import Policy
from agent_trainer.rollout.problem import Opening, Problem
from agent_trainer.rollout.runner import Edit, Runner
from agent_trainer.rollout.scripts import SCRIPT_NEEDS, Script, script_of, script_of_function
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Episode
from agent_trainer.user_code.faults import HookError, name_of
from agent_trainer.user_code.loading import load_function

_MIN_TEXT_EPISODES, _MAX_TEXT_EPISODES = 256, 2048
_RESET_TRIES = 3


class GymTask(Task):
    def can(self, method: str) -> bool:
        return method in self._abilities.methods

    async def opening(self, problem: Problem) -> Opening:
        with own_random_state(problem.seed):
            async with self._host.lend() as env:
                step, system = await reset(env, problem), await system_prompt(env, self.limits)
        return Opening(problem._id_in(step.info), system, step.observation)

    async def demonstrate(self, name: str, problem: Problem, seed: int) -> Episode:
        [seat] = self._seats(problem, {name: seed}, self.policy, {})
        return await self._play_one(problem, seat, self._runner(False), self._demonstrator(seed))

    async def open_opponent(self, name: str) -> Opponent:
        if not self.players:
            return await super().open_opponent(name)
        limits = self.limits
        if name == "random":
            if not self.can("legal_actions"):
                raise UserError(
                    f"a random opponent needs the legal moves, which {self.name} does not list: "
                    "name a function or a model as the opponent"
                )
            return Opponent(
                name, lambda s: Participant(Policy(limits, s), script_of(name, limits, s))
            )
        if ":" in name and "://" not in name:
            function = load_function(name, "the opponent")
            host = Host(
                f"the opponent {name_of(function)}",
                partial(OpponentAdapter, function),
                self._stage.hosting,
                "loop" if is_async(function) else "auto",
            )
            await self._stage.stack.enter_async_context(aclosing(host))
            script = script_of_function(host, limits, self.can("legal_actions"))
            return Opponent(name, lambda seed: Participant(Policy(limits, seed), script))
        # The opponent samples, since two greedy players would repeat one game.
        settings = FrozenModelSettings.named(
            name,
            temperature=self.config.rollout.temperature,
            max_reply_tokens=limits.max_reply_tokens,
        )
        model = self.add_frozen_model(f"{name}.opponent", settings)
        # It has the trained model's token limit, so it needs the same template arguments.
        model.template_args = self.config.model.template_args
        return Opponent(name, lambda seed: Participant(self.policy(seed, model=model)))

    async def _open(self) -> None:
        make, label = (
            partial(EnvAdapter, env_builder(self.settings.env_args)),
            f"the environment {self.name}",
        )
        trial = Host(label, make, self._stage.hosting, "loop")
        self._abilities = await _ask(trial, EnvAdapter.abilities, f"cannot build {label}")
        self.players, most = self._abilities.players, self._abilities.max_instances
        self._instances = asyncio.Semaphore(most) if most else nullcontext()
        self._check_opponents()
        is_ours = self.settings.env_args.id.startswith("agent_trainer/")
        host = Host(
            label,
            make,
            self._stage.hosting,
            placement := _placement(self._abilities, is_ours),
            self._abilities.reusable,
            uses_global_random=not is_ours,
        )
        self._host = await self._stage.stack.enter_async_context(aclosing(host))
        # Start-up calls use the trial host, as slow loading does not mean that steps will block.
        trial = trial if placement == "auto" else host
        if self.can("preflight"):
            await _ask(trial, EnvAdapter.preflight, f"the preflight of {self.name} failed")
        if (agent := self.config.eval.agent) != "model" and not self.can(SCRIPT_NEEDS[agent]):
            raise UserError(
                f"eval.agent={agent} needs {SCRIPT_NEEDS[agent]}(), which {self.name} does not "
                "have: choose another agent"
            )
        listed = None
        if self.can("problems"):
            listed = await _ask(
                trial, EnvAdapter.problems, f"cannot list the problems of {self.name}"
            )
        if listed == []:
            raise UserError(f"{self.name} lists no problems: check its data")
        config = self.config
        held_out = config.eval.episodes if config.run.eval_every and config.mode != "eval" else 0
        self.problems = Problems(listed, held_out, self.seed)
        makes_problems = (
            r.makes_problems and r.covers(self.name, config) for r in config.recipes.values()
        )
        if self._is_only_evaluated or (any(makes_problems) and not config.warm_start.steps):
            self.problems._lend_held_out()
        await self._first_system_prompt()

    async def _play(
        self, problem: Problem, seats: list[Seat], runner: Runner, edit: Edit | None
    ) -> list[Episode]:
        return await together(self._play_one(problem, seat, runner, None, edit) for seat in seats)

    async def _play_baseline(
        self, agent: str, problem: Problem, seats: list[Seat], runner: Runner
    ) -> list[Episode]:
        """Plays with a scripted agent. With no model, each prompt is only the observation."""
        return await together(
            self._play_one(problem, seat, runner, script_of(agent, self.limits, seat.seed))
            for seat in seats
        )

    async def _play_one(
        self,
        problem: Problem,
        seat: Seat,
        runner: Runner,
        script: Script | None,
        edit: Edit | None = None,
    ) -> Episode:
        opponents = {name: one._join for name, one in seat.opponents.items()}
        rollout = GymRollout(self._host, self._abilities, self.limits, script, opponents, seat.seed)
        # Acquired outside the pacer, or lockstep would wait for episodes that are queued here.
        async with self._instances:
            return await runner.play(seat.episode, rollout, problem, seat.policy, edit)

    def _check_opponents(self) -> None:
        names_one = self.limits.opponent or self.limits.eval_opponents
        if names_one and not self.players:
            raise UserError(
                f"{self.name} is no game of several players: set rollout.opponent and "
                "rollout.eval_opponents to null, or give the environment player_names"
            )
        if self.players and not self.limits.source:
            raise UserError(
                f"{self.name} is a game of several players, and needs a source that seats them: "
                "choose env=game in place of env=custom"
            )

    def _demonstrator(self, seed: int) -> Script | None:
        """The script for demonstrations: the teacher, or else random legal actions.

        With neither it is None, and the policy replies, with placeholders until the model is
        loaded.
        """
        can_guess = self.can("legal_actions")
        if self.can("teacher"):
            share = self.config.warm_start.random_action_share if can_guess else 0.0
            return script_of("teacher", self.limits, seed, share)
        return script_of("random", self.limits, seed) if can_guess else None

    async def _texts(self) -> list[str]:
        warm = self.config.warm_start  # A longer warm start meets more rare phrases.
        count = min(
            max(warm.steps * warm.episodes_per_step // 3, _MIN_TEXT_EPISODES), _MAX_TEXT_EPISODES
        )
        episodes = await together(
            self.demonstrate(
                "",
                self.problems.training(index, "warm start"),
                derive_seed(self.seed, "warm start", index, 0),
            )
            for index in range(count)
        )
        turns = (turn for episode in episodes for turn in episode.turns)
        return [
            await self._first_system_prompt(),
            *(t for one in turns for t in (one.prompt, one.output)),
        ]

    async def _first_system_prompt(self) -> str:
        """The system prompt of the first problem that resets. Raises if the first few all fail."""
        problems = (
            self.problems.evaluation if self.config.mode == "eval" else self.problems.training
        )
        for index in range(_RESET_TRIES):
            try:
                return (await self.opening(problems(index))).system_prompt
            except HookError as error:
                fault = error
        raise UserError(f"the environment {self.name} does not start: {fault}") from fault


def _placement(abilities: Abilities, is_ours: bool) -> Placement:
    if abilities.own_process:
        return "process"
    if abilities.in_thread:
        return "thread"
    if abilities.is_async or (is_ours and not abilities.uses_signals):
        return "loop"
    return "auto"


async def _ask(host: Host, method: Any, complaint: str) -> Any:
    try:
        with own_random_state(0):
            async with host.lend() as env:
                return await env.call(method)
    except HookError as error:
        raise UserError(f"{complaint}: {str(error).removeprefix('preflight() raised ')}") from error
