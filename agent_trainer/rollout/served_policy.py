"""What a server needs of a policy, so that a call over HTTP is a turn like one of `chat`."""

from collections.abc import Coroutine, Sequence
from typing import Any

from agent_trainer.chat.messages import Message
from agent_trainer.rollout.model_policy import ModelPolicy
from agent_trainer.rollout.policy import LimitReached
from agent_trainer.seeds import derive_seed


class ServedPolicy:
    """An episode's policy behind `Policy.serve`, with its seeds, its limits and its pacing."""

    def __init__(self, policy: ModelPolicy) -> None:
        self.policy = policy
        self.chat, self.limits, self.temperature = policy._chat, policy._limits, policy._temperature
        self.limit: LimitReached | None = None  # The limit that refused the latest call, if any.

    def edited(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The messages after any change that the episode's source makes to prompts."""
        if self.policy._edit is None:
            return messages
        return self.policy._read([{"role": one.role, "content": one.text} for one in messages])

    def check_turns(self, wanted: int) -> None:
        """Raises `LimitReached` unless the episode has this many turns left."""
        self.policy._check_turns(wanted)

    def count_turns(self, taken: int) -> None:
        self.policy._asked += taken

    def next_seed(self) -> int:
        self.policy._seed = derive_seed(self.policy._seed)
        return self.policy._seed

    async def paced(self, work: Coroutine[Any, Any, Any]) -> None:
        """Runs a round of sampling. A sampler error stops the run, even if the agent ignores it."""
        try:
            async with self.policy._sampling():
                await work
        except Exception as error:
            self.policy._fault = error
            raise
        finally:
            work.close()
