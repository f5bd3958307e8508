"""The check that a sampler with its own copy of the weights computes what the learner does."""

from collections.abc import Sequence

import numpy as np

from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.concurrency import together
from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError
from agent_trainer.model.precision import LOGPROB_TOLERANCE
from agent_trainer.sampler.interface import Request, Sampler
from agent_trainer.trajectory import Sample

_PROMPT = (3, 1, 4, 1, 5, 9, 2, 6)
_REPLIES = 4
_REPLY_TOKENS = 16


async def check_agreement(config: Config, engines: Sequence[Sampler], worker: WorkerHandle) -> None:
    room = config.rollout.max_context_tokens
    prompt = _PROMPT[: room // 2]
    length, temperature = min(_REPLY_TOKENS, room - len(prompt)), config.rollout.temperature
    replies = await together(
        engine.generate(Request(prompt, length, temperature, seed, ()))
        for engine in engines
        for seed in range(_REPLIES)
    )
    samples = [Sample("", n, prompt, reply.ids, reply.logprobs) for n, reply in enumerate(replies)]
    expected = await worker.call(Worker.logprobs, samples)
    gap = np.max([np.abs(expected[s.key] - s.sampler_logprobs).max() for s in samples])
    if not gap <= (tolerance := LOGPROB_TOLERANCE[config.model.dtype]):
        raise UserError(
            f"the sampler's log-probs differ from the learner's by {gap:.2g}, where rounding in "
            f"{config.model.dtype} explains {tolerance}. So sampler={config.sampler.backend} does "
            "not run this model as the learner does: use sampler=native with cluster.learners=1 "
            "and cluster.samplers=0"
        )
