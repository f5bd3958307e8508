"""A group has no id, so one that is posted again after a lost answer is known by its content."""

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
    """Equal groups within one list are no retry, so each also counts those before it."""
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
    """For a group whose content has this receipt. Its `environment` is unknown after a restart.

    A model can give the same replies twice. So a group is new if all of them were sampled again.
    """
    if environment not in (None, receipt["environment"]):
        return False
    turns = [turn for episode in episodes for turn in episode.turns if turn.reply_ids]
    origins = [provenance.find(turn.prompt_ids, turn.reply_ids, turn.logprobs) for turn in turns]
    return not (origins and all(origin and origin.time > receipt["time"] for origin in origins))
