"""Trajectory files: one JSON object a turn. `docs/analysis.md` describes the fields."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_trainer.trajectory import Episode, Group, Turn

FORMAT_VERSION = 1


@dataclass(frozen=True)
class TrainingNotes:
    """What training adds to the record: kept group ids, and each turn's advantage and KL."""

    kept: Collection[str] | None = None  # None for evaluation, which has no filter.
    advantages: Mapping[tuple[str, int], float] = field(default_factory=dict)
    kl: Mapping[tuple[str, int], float] = field(default_factory=dict)


def trajectory_lines(
    step: int, groups: Sequence[Group], notes: TrainingNotes, token_ids: bool
) -> Iterator[str]:
    for group in groups:
        for episode in group.episodes:
            for row in _rows(step, group, episode, notes, token_ids):
                yield json.dumps(row, ensure_ascii=False, allow_nan=False).translate(_BREAKS) + "\n"


# Valid inside JSON strings, but many readers split lines at them.
_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _rows(
    step: int, group: Group, episode: Episode, notes: TrainingNotes, token_ids: bool
) -> Iterator[dict[str, Any]]:
    score = None if episode.failed else episode.score
    for index, turn in enumerate(episode.turns):
        parent, text_before, ids_before = parent_of(turn, episode.turns[:index])
        row = {
            "format_version": FORMAT_VERSION,
            "step": step,
            "task": group.task,
            "problem_id": episode.problem_id,
            "group_id": group.id,
            "episode_id": episode.id,
            "turn": index,
            "input": turn.prompt[text_before:],
            "parent_turn": parent,
            "output": turn.output,
            "action": turn.action,
            "sent_action": turn.sent_action,
            "role": turn.role,
            "reward": turn.reward,
            "reward_breakdown": turn.reward_breakdown,
            "score": score,
            "success": episode.success,
            "unjudged": episode.unjudged,
            "kept": None if notes.kept is None else group.id in notes.kept and not episode.failed,
            "finish_reason": turn.finish_reason,
            "end_reason": episode.end_reason,
            "error": episode.error,
            "outcome": episode.outcome,
            "failure_cause": turn.failure_cause,
            "weight_version": min(turn.versions) if turn.versions else None,
            "rewound_to": turn.rewound_to,
            "advantage": _finite(notes.advantages.get((episode.id, index))),
            "kl": _finite(notes.kl.get((episode.id, index))),
            "info": turn.info,
            "reset_seed": episode.reset_seed,
            "reset_options": None if index else episode.reset_options,  # They can be large.
            "random_seed": episode.random_seed,
            "opponents": episode.opponents or None,
            "parent_id": episode.parent_id,
            "shared": index < episode.shared_turns,
        }
        if token_ids:
            row["input_ids"], row["output_ids"] = turn.prompt_ids[ids_before:], turn.reply_ids
            row["logprobs"] = turn.logprobs
        yield row


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def parent_of(turn: Turn, earlier: Sequence[Turn]) -> tuple[int | None, int, int]:
    """The latest earlier turn that this prompt extends: its index, characters and token count.

    The counts cover that turn's prompt and reply. With no such turn, the result is (None, 0, 0).
    """
    for index in reversed(range(len(earlier))):
        other = earlier[index]
        if turn.prompt.startswith(other.prompt):
            text, ids = other.prompt + other.output, other.prompt_ids + other.reply_ids
            if turn.prompt.startswith(text) and turn.prompt_ids[: len(ids)] == ids:
                return index, len(text), len(ids)
    return None, 0, 0
