"""From the groups that the filter kept to samples with advantages."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agent_trainer.algo import advantages
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.errors import UserError
from agent_trainer.schema import AlgoConfig, CriticConfig
from agent_trainer.trajectory import Episode, Group, Sample, episodes_of


def samples_of(episode: Episode, version: int = 0) -> list[Sample]:
    """`version` is that of the learner's weights. Tokens of unknown weights count as stale."""
    return [
        Sample(
            episode.id,
            index,
            turn.prompt_ids,
            turn.reply_ids,
            turn.logprobs,
            stale_tokens=len(turn.reply_ids) - (turn.versions or ()).count(version),
            reference_logprobs=turn.reference_logprobs,
        )
        for index, turn in enumerate(episode.turns)
    ]


async def score_groups(
    groups: Sequence[Group],
    algo: AlgoConfig,
    worker: WorkerHandle,
    version: int,
    seed: int,
) -> list[Sample]:
    """In the order of training: groups shuffled, and each group's episodes together."""
    groups = random.Random(seed).sample(groups, len(groups))
    if algo.critic:
        samples = await _by_critic(groups, algo.critic, worker, version)
    else:
        samples = [s for group in groups for s in _by_group(group.completed, algo, version)]
    turns = {(e.id, n): turn for e in episodes_of(groups) for n, turn in enumerate(e.turns)}
    samples = [
        replace(s, advantages=turns[s.key].advantages or s.advantages)
        for s in samples
        if s.reply_ids
    ]
    if algo.surrogate != "opsd":
        return samples
    privileged = [replace(s, prompt_ids=turns[s.key].privileged_ids) for s in samples]
    teacher = await worker.call(Worker.logprobs, privileged)
    return [replace(s, teacher_logprobs=tuple(teacher[s.key].tolist())) for s in samples]


def state_keys(episode: Episode) -> list[str]:
    if any(turn.info.get("state_key") is None for turn in episode.turns):
        raise UserError(
            "GiGPO compares turns that start from the same state, but the environment gives no "
            'info["state_key"]: return one from reset and step, or choose algo=grpo'
        )
    return [repr(turn.info["state_key"]) for turn in episode.turns]


def _by_group(episodes: list[Episode], algo: AlgoConfig, version: int) -> list[Sample]:
    if algo.gigpo:
        rewards = [[turn.reward for turn in episode.turns] for episode in episodes]
        states = list(map(state_keys, episodes))
        by_turn = advantages.gigpo(rewards, states, algo.gigpo.gamma, algo.gigpo.step_weight)
    else:
        overall = advantages.BY_RETURN[algo.advantage]([episode.score for episode in episodes])
        by_turn = [np.full(len(e.turns), a) for e, a in zip(episodes, overall, strict=True)]
    return [
        replace(sample, advantages=(advantage,) * len(sample.reply_ids))
        for episode, own in zip(episodes, by_turn, strict=True)
        for sample, advantage in zip(samples_of(episode, version), own.tolist(), strict=True)
    ]


async def _by_critic(
    groups: Sequence[Group], critic: CriticConfig, worker: WorkerHandle, version: int
) -> list[Sample]:
    played = [(g.task, e) for g in groups for e in g.completed if e.turns[-1].reply_ids]
    if not (episodes := [episode for _, episode in played]):
        return []
    samples = [sample for episode in episodes for sample in samples_of(episode, version)]
    values = await worker.call(Worker.values, samples)
    raw = []
    for episode in episodes:
        rewards = [turn.reward for turn in episode.turns]
        own = [values[episode.id, index] for index in range(len(rewards))]
        cut = episode.end_reason == "context_full"
        if critic.turn_gamma is None:
            raw += advantages.gae(rewards, own, critic.gamma, critic.lam, cut)
        else:
            raw += advantages.bilevel_gae(
                rewards, own, critic.gamma, critic.lam, critic.turn_gamma, cut
            )
    tasks = [task for task, episode in played for _ in episode.turns]
    by_task = {
        task: iter(advantages.whiten([a for a, own in zip(raw, tasks, strict=True) if own == task]))
        for task in set(tasks)
    }
    return [
        replace(
            sample,
            advantages=tuple(next(by_task[task]).tolist()),
            value_targets=tuple((advantage + values[sample.key]).tolist()),
        )
        for sample, advantage, task in zip(samples, raw, tasks, strict=True)
    ]
