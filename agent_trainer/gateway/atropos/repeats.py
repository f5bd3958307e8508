"""Detects by its content a group that is posted again after a lost response. Groups have no id."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agent_trainer.gateway.atropos.groups import ScoredGroup
from agent_trainer.gateway.atropos.provenance import Provenance
from agent_trainer.trajectory import Episode


def names_of(groups: Sequence[ScoredGroup]) -> Iterator[str]:
    """Names each group by a digest. Equal groups in one list are not retries, so are numbered."""
    before = Counter[str]()
    for group in groups:
        content = [group.tokens, group.masks, group.scores, group.inference_logprobs]
        digest = hashlib.blake2b(json.dumps(content).encode(), digest_size=16).hexdigest()
        yield f"{digest}-{before[digest]}"
        before[digest] += 1


def receipt_for(environment: str) -> dict[str, Any]:
    return {"environment": environment, "time": time.time()}


def is_repeat(
    receipt: dict[str, Any],
    environment: str | None,
    episodes: Sequence[Episode],
    provenance: Provenance,
) -> bool:
    """Whether a group is a retry of the earlier post with equal content, which left `receipt`.

    A model can give the same replies twice, so the group is new if all its replies were sampled
    again since that post. `environment` is None if the sender is unknown, as after a restart.
    """
    if environment not in (None, receipt["environment"]):
        return False
    turns = [turn for episode in episodes for turn in episode.turns if turn.reply_ids]
    origins = [provenance.find(turn.prompt_ids, turn.reply_ids, turn.logprobs) for turn in turns]
    return not (origins and all(origin and origin.time > receipt["time"] for origin in origins))
