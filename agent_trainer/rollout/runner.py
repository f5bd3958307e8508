"""Plays any rollout, ours or the user's, as one episode."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from agent_trainer.errors import UserError
from agent_trainer.hosting.call import own_cancellation_as_error
from agent_trainer.hosting.random_state import of_this_episode, own_random_state
from agent_trainer.rollout.outcome import Ending, Outcome, Rollout, concluded
from agent_trainer.rollout.pacing import Pacer
from agent_trainer.rollout.policy import LimitReached, Messages, Policy
from agent_trainer.seeds import derive_seed
from agent_trainer.trajectory import Episode
from agent_trainer.user_code.faults import HookError, HookTimeoutError, describe, name_of, raised

Edit = Callable[[list[dict[str, Any]]], Messages]


@dataclass(frozen=True)
class Runner:
    task: str
    pacer: Pacer
    # The time that a user's rollout may take between two replies. It is None for ours, whose calls
    # into the user's code each get a time limit and the episode's random state.
    seconds: float | None = None

    async def play(
        self, episode: Episode, rollout: Rollout, problem: Any, policy: Policy, edit: Edit | None
    ) -> Episode:
        """Runs a rollout to fill in an empty episode. An error in the user's code fails it."""
        assert episode.random_seed is not None
        policy._edit, seed = edit, derive_seed(episode.random_seed, "global generators")
        async with self.pacer.episode(self.task):
            try:
                with own_random_state(seed):
                    outcome = await self._outcome(rollout, problem, policy)
            except HookError as fault:
                outcome = failure(fault)
        if policy._fault:
            raise policy._fault
        has_failed = isinstance(outcome, Ending) and outcome.error is not None
        if policy._past and (divergence := policy._past.divergence(has_failed)):
            outcome = Ending(reason="did_not_repeat", error=divergence)
        episode = replace(episode, turns=tuple(policy.turns))
        try:
            if not (episode.turns or isinstance(outcome, Ending)):
                raise ValueError("without calling policy.chat, so there is nothing to train on")
            return concluded(episode, outcome)
        except (TypeError, ValueError) as error:
            unusable = HookError(f"{describe('rollout', rollout)} returned {error}")
            return concluded(episode, failure(unusable))

    async def _outcome(self, rollout: Rollout, problem: Any, policy: Policy) -> Outcome:
        deadline, sampling = asyncio.timeout(self.seconds), 0

        @asynccontextmanager
        async def turn() -> AsyncIterator[None]:
            nonlocal sampling
            sampling += 1
            if not deadline.expired():  # A served call can arrive just as the time is up.
                deadline.reschedule(None)
            try:
                await self.pacer.turn()
                yield
            finally:
                sampling -= 1
                if (
                    self.seconds
                    and not sampling
                    and policy._sampling is turn
                    and not deadline.expired()
                ):
                    deadline.reschedule(asyncio.get_running_loop().time() + self.seconds)

        unpaced, policy._sampling = policy._sampling, turn
        try:
            async with deadline:
                with own_cancellation_as_error():
                    playing = rollout(problem, policy)
                    random = of_this_episode.get() if self.seconds else None
                    result = await (random.awaiting(playing) if random else playing)
        except LimitReached as limit:
            error = None if policy.turns else str(limit)
            return Ending(reason=limit.reason, error=error, last_info={"limit": str(limit)})
        except (HookError, UserError):
            raise
        except (Exception, SystemExit) as error:
            if self.seconds and deadline.expired():
                what = f"between two replies, {describe('rollout', rollout)}"
                raise HookTimeoutError.of(what, self.seconds) from None
            raise HookError(raised(f"the rollout {name_of(rollout)}", error, rollout)) from error
        finally:
            policy._sampling = unpaced
        return result if isinstance(result, Outcome) else Outcome(reward=result)


def failure(fault: HookError) -> Ending:
    timed_out = isinstance(fault, HookTimeoutError)
    return Ending(reason="env_timeout" if timed_out else "env_error", error=str(fault))
