"""The check that a sampler with its own copy of the weights computes what the learner does.

Checksums show that the weights arrived. This finds a sampler that runs them differently.
"""

from collections.abc import Sequence

import numpy as np

from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.concurrency import together
from agent_trainer.config.schema import Config
from agent_trainer.errors import UserError
from agent_trainer.model.precision import GAP_TOLERANCE, logprob_gap
from agent_trainer.sampler.interface import Request, Sampler
from agent_trainer.trajectory import Ids, Sample

# The probe must be ordinary text in the model's chat format. After arbitrary tokens, a pretrained
# model can be so sensitive that rounding alone moves a log-prob by several units.
QUESTION = "Describe a walk through a town that you like."
_REPLIES = 8
_REPLY_TOKENS = 16


async def check_agreement(
    config: Config, engines: Sequence[Sampler], worker: WorkerHandle, prompt: Ids, stop_ids: Ids
) -> None:
    """Raises `UserError` if an engine's log-probs differ from the learner's beyond rounding.

    `prompt` is `QUESTION` in the model's chat format.
    """
    room, temperature = config.rollout.max_context_tokens, config.rollout.temperature
    prompt = prompt[-(room - 1) :]
    length = min(_REPLY_TOKENS, room - len(prompt))
    requests = [Request(prompt, length, temperature, seed, stop_ids) for seed in range(_REPLIES)]
    replies = await together(engine.generate(one) for engine in engines for one in requests)
    samples = [Sample("", n, prompt, reply.ids, reply.logprobs) for n, reply in enumerate(replies)]
    expected = await worker.call(Worker.logprobs, samples)
    differences = [expected[sample.key] - sample.sampler_logprobs for sample in samples]
    for first in range(0, len(samples), _REPLIES):  # So that good engines cannot hide a bad one.
        gap = logprob_gap(np.concatenate(differences[first : first + _REPLIES]), temperature)
        if not gap <= (tolerance := GAP_TOLERANCE[config.model.dtype]):
            raise UserError(
                f"the sampler's log-probs differ from the learner's by {gap:.2g} a token, where "
                f"rounding in {config.model.dtype} explains {tolerance}. So "
                f"sampler={config.sampler.backend} does not run this model as the learner does: "
                "use sampler=native with cluster.learners=1 and cluster.samplers=0"
            )
