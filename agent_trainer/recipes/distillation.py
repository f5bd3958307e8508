"""On-policy distillation: the student samples, and a frozen teacher scores each of its tokens."""

import numpy as np

from agent_trainer import AdvantageBatch, Group, UserError, advantage


@advantage(batch=True)
async def from_teacher(batch: AdvantageBatch) -> list[list[list[np.ndarray]]]:
    """A token's advantage is log teacher - log student, which minimises the reverse KL."""
    if (settings := batch.settings.teacher) is None:
        raise UserError("distillation needs a teacher: set algo=distill algo.teacher.path=MODEL")
    # Score the student again, by the same code as the teacher, so that equal models give exactly 0.
    teacher, student = await batch.logprobs(settings.path), await batch.logprobs("policy")
    gaps = [
        [list(map(np.subtract, *episode)) for episode in zip(*group, strict=True)]
        for group in zip(teacher, student, strict=True)
    ]
    sampled = [
        turn
        for episodes, group in zip(gaps, batch.groups, strict=True)
        for turns, episode in zip(episodes, group.episodes, strict=True)
        for turn in turns[episode.shared_turns :]
    ]
    batch.log_metric("reverse_kl", -np.concatenate(sampled).mean())
    return [
        [
            [settings.weight * turn + settings.reward_weight * gain for turn in episode]
            for episode, gain in zip(episodes, _grpo(group), strict=True)
        ]
        for episodes, group in zip(gaps, batch.groups, strict=True)
    ]


def _grpo(group: Group) -> np.ndarray:
    scores = np.array([episode.score for episode in group.episodes])
    if np.allclose(scores, scores[0], rtol=1e-6, atol=1e-7):  # They differ by rounding at most.
        return np.zeros_like(scores)
    return (scores - scores.mean()) / scores.std(ddof=1)
