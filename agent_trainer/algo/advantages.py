"""The built-in advantages, written on the public hook. `estimators` has the maths."""

import numpy as np

from agent_trainer.algo import estimators
from agent_trainer.algo.advantage_hook import Advantage, AdvantageBatch, PerToken, advantage
from agent_trainer.algo.estimators import Floats
from agent_trainer.config.schema import CriticConfig
from agent_trainer.errors import UserError
from agent_trainer.trajectory import Episode, Group
from agent_trainer.user_code.loading import load_function


def grpo(group: Group) -> Floats:
    return estimators.grpo([episode.score for episode in group.episodes])


def dr_grpo(group: Group) -> Floats:
    return estimators.dr_grpo([episode.score for episode in group.episodes])


def rloo(group: Group) -> Floats:
    return estimators.rloo([episode.score for episode in group.episodes])


@advantage(batch=True)
def gigpo(batch: AdvantageBatch) -> list[list[Floats]]:
    settings = batch.settings.gigpo
    assert settings is not None
    return [
        estimators.gigpo(
            [[turn.reward for turn in episode.turns] for episode in group.episodes],
            list(map(state_keys, group.episodes)),
            settings.gamma,
            settings.step_weight,
        )
        for group in batch.groups
    ]


@advantage(batch=True)
async def gae(batch: AdvantageBatch) -> PerToken:
    """Generalised advantage estimation, whitened over the trained tokens of each task."""
    raw = await unwhitened_gae(batch)
    by_task: dict[str, list[Floats]] = {group.task: [] for group in batch.groups}
    for group, episodes in zip(batch.groups, raw, strict=True):
        for episode, turns in zip(group.episodes, episodes, strict=True):
            by_task[group.task] += turns[episode.shared_turns :]
    whitened = {task: iter(estimators.whiten(turns)) for task, turns in by_task.items()}
    for group, episodes in zip(batch.groups, raw, strict=True):
        for episode, turns in zip(group.episodes, episodes, strict=True):
            for index in range(episode.shared_turns, len(turns)):
                turns[index] = next(whitened[group.task])
    return raw


BUILT_IN: dict[str, Advantage] = {
    "grpo": grpo,
    "dr_grpo": dr_grpo,
    "rloo": rloo,
    "gigpo": gigpo,
    "gae": gae,
}


def find_advantage(name: str) -> Advantage:
    """The function that `algo.advantage` names."""
    return BUILT_IN.get(name) or load_function(name, "algo.advantage")


async def unwhitened_gae(batch: AdvantageBatch) -> PerToken:
    """GAE before whitening. Adding the critic's values to it gives the critic's targets."""
    critic = batch.settings.critic
    assert critic is not None
    return [
        [_gae_of(*pair, critic) for pair in zip(group.episodes, values, strict=True)]
        for group, values in zip(batch.groups, await batch.values(), strict=True)
    ]


def state_keys(episode: Episode) -> list[str]:
    if any(turn.info.get("state_key") is None for turn in episode.turns):
        raise UserError(
            "GiGPO compares turns that start from the same state, but the environment gives no "
            'info["state_key"]: return one from reset and step, or choose algo=grpo'
        )
    return [repr(turn.info["state_key"]) for turn in episode.turns]


def _gae_of(episode: Episode, values: list[Floats], critic: CriticConfig) -> list[Floats]:
    if not (episode.turns and episode.turns[-1].reply_ids):  # It has no token to train on.
        return list(map(np.zeros_like, values))
    rewards, cut = [turn.reward for turn in episode.turns], episode.end_reason == "context_full"
    if critic.turn_gamma is None:
        return estimators.gae(rewards, values, critic.gamma, critic.lam, cut)
    return estimators.bilevel_gae(rewards, values, critic.gamma, critic.lam, critic.turn_gamma, cut)
