"""The check that a sampler with its own copy of the weights computes what the learner does."""

import numpy as np

from agent_trainer.errors import UserError
from agent_trainer.learner.learner import Learner
from agent_trainer.model.precision import LOGPROB_TOLERANCE
from agent_trainer.model.sharding import Ranks
from agent_trainer.sampler.interface import Completion, Engine, Request
from agent_trainer.schema import Config
from agent_trainer.trajectory import Sample

_PROMPT = (3, 1, 4, 1, 5, 9, 2, 6)
_REPLIES = 4
_REPLY_TOKENS = 16


def check_agreement(config: Config, engine: Engine | None, learner: Learner, ranks: Ranks) -> None:
    """Every learner calls this, with its engine if it has one, and all come to the same end."""
    room = config.rollout.max_context_tokens
    prompt = _PROMPT[: room // 2]
    length, temperature = min(_REPLY_TOKENS, room - len(prompt)), config.rollout.temperature
    requests = {seed: Request(prompt, length, temperature, seed, ()) for seed in range(_REPLIES)}
    replies: dict[int, Completion] = engine.advance(requests) if engine else {}
    while engine and len(replies) < len(requests):
        replies |= engine.advance({})
    samples = [
        Sample(str(rank), seed, prompt, reply.ids, reply.logprobs)
        for rank, theirs in enumerate(ranks.gather(replies))
        for seed, reply in theirs.items()
    ]
    expected = learner.logprobs(samples)
    gap = np.max([np.abs(expected[s.key] - s.fresh_logprobs).max() for s in samples])
    if not gap <= (tolerance := LOGPROB_TOLERANCE[config.model.dtype]):
        raise UserError(
            f"the sampler's log-probs differ from the learner's by {gap:.2g}, where rounding in "
            f"{config.model.dtype} explains {tolerance}. So sampler={config.sampler.backend} does "
            "not run this model as the learner does: use sampler=native with cluster.learners=1"
        )
