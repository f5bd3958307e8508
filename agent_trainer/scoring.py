"""From the groups that the filter kept to samples with advantages."""

import random
from collections.abc import Sequence
from dataclasses import replace

from agent_trainer.algo import advantages
from agent_trainer.cluster.placement import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.schema import CriticConfig
from agent_trainer.trajectory import Episode, Group, Sample


def samples_of(episode: Episode, version: int | None = None) -> list[Sample]:
    """`version` is that of the learner's weights."""
    return [
        Sample(
            episode.id,
            index,
            turn.prompt_ids,
            turn.reply_ids,
            turn.logprobs if turn.versions and min(turn.versions) == version else None,
        )
        for index, turn in enumerate(episode.turns)
    ]


async def score_groups(
    groups: Sequence[Group],
    critic: CriticConfig | None,
    worker: WorkerHandle,
    version: int,
    seed: int,
) -> list[Sample]:
    """In the order of training: groups shuffled, and each group's episodes together."""
    groups = random.Random(seed).sample(groups, len(groups))
    if critic and groups:
        episodes = [episode for group in groups for episode in group.completed]
        return await _by_critic(episodes, critic, worker, version)
    return [sample for group in groups for sample in _by_group(group.completed, version)]


def _by_group(episodes: list[Episode], version: int) -> list[Sample]:
    scores = advantages.grpo([episode.score for episode in episodes]).tolist()
    return [
        replace(sample, advantages=(advantage,) * len(sample.reply_ids))
        for episode, advantage in zip(episodes, scores, strict=True)
        for sample in samples_of(episode, version)
    ]


async def _by_critic(
    episodes: list[Episode], critic: CriticConfig, worker: WorkerHandle, version: int
) -> list[Sample]:
    samples = [sample for episode in episodes for sample in samples_of(episode, version)]
    values = await worker.call(Worker.values, samples)
    raw = []
    for episode in episodes:
        rewards = [turn.reward for turn in episode.turns]
        own = [values[episode.id, index] for index in range(len(rewards))]
        cut = episode.end_reason == "context_full"
        raw += advantages.gae(rewards, own, critic.gamma, critic.lam, cut)
    return [
        replace(
            sample,
            advantages=tuple(whitened.tolist()),
            value_targets=tuple((advantage + values[sample.key]).tolist()),
        )
        for sample, advantage, whitened in zip(samples, raw, advantages.whiten(raw), strict=True)
    ]
