"""Limits that changed what the model saw or said. A run warns of each kind once."""

import logging
from dataclasses import dataclass, field

from agent_trainer.learner.stats import Metrics

_CAUTIONS = {
    "trimmed_episodes": (
        "{value} episode(s) lost their oldest turns from the prompt, which no longer fitted: raise "
        "rollout.max_context_tokens, or set rollout.history_turns"
    ),
    "cut_off_share": (
        "{value:.2%} of the replies were cut off at their token limit: raise "
        "rollout.max_reply_tokens, unless that is meant"
    ),
}

_log = logging.getLogger(__name__)


@dataclass
class Cautions:
    _given: set[str] = field(default_factory=set)

    def give(self, metrics: Metrics) -> None:
        """Takes a step's row of metrics."""
        for name, text in _CAUTIONS.items():
            for key in (f"train/{name}", f"eval/{name}"):
                if (value := metrics.get(key)) and name not in self._given:
                    self._given.add(name)
                    _log.warning("%s. From here on, see %s", text.format(value=value), key)
