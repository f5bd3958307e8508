"""Hooks as a user would write them, the built-in losses and advantages among them."""

import asyncio
import statistics
import zlib
from collections import defaultdict

import torch

import agent_trainer as at


def lottery(completions, **_):
    """Any two replies differ in reward, so any model gets a gradient."""
    return [zlib.crc32(str(text).encode()) / 2**32 for text in completions]


def constant(completions, **_):
    return [1.0] * len(completions)


def _pessimistic(ratio, inputs):
    low, high = 1 - inputs.settings.clip_low, 1 + inputs.settings.clip_high
    bounded = torch.where(inputs.advantages > 0, ratio.clamp(max=high), ratio.clamp(min=low))
    return -bounded * inputs.advantages


def clipped(inputs):
    return _pessimistic(torch.exp(inputs.logprobs - inputs.old_logprobs), inputs)


def gspo(inputs):
    pairs = zip(
        inputs.logprobs.split(inputs.lengths),
        inputs.old_logprobs.split(inputs.lengths),
        strict=True,
    )
    ratios = [(new - old).mean().exp().detach() * (new - new.detach()).exp() for new, old in pairs]
    return _pessimistic(torch.cat(ratios), inputs)


def cispo(inputs):
    ratio = torch.exp(inputs.logprobs.detach() - inputs.old_logprobs)
    return -inputs.logprobs * inputs.advantages * ratio.clamp(max=1 + inputs.settings.clip_high)


def sapo(inputs):
    up, down = inputs.settings.sapo_tau
    tau = up * (inputs.advantages > 0) + down * (inputs.advantages <= 0)
    ratio = torch.exp(inputs.logprobs - inputs.old_logprobs)
    return -4 * inputs.advantages / (tau * (1 + torch.exp(tau * (1 - ratio))))


@at.loss(needs_privileged=True)
def opsd(inputs):
    gap = (inputs.privileged_logprobs - inputs.logprobs).clamp(-10, 10)
    return gap.exp() - gap - 1


def likelihood(inputs):
    inputs.log_metric("surprise", -inputs.logprobs)
    return -inputs.logprobs


@at.loss(needs_reference=True)
def towards_the_start(inputs):
    inputs.log_metric("drift", (inputs.logprobs - inputs.reference_logprobs).abs())
    return (inputs.logprobs - inputs.reference_logprobs) ** 2 - inputs.entropy


def _standardised(values):
    deviation = statistics.stdev(values) if len(values) > 1 else 0
    return [(value - statistics.fmean(values)) / deviation if deviation else 0 for value in values]


def grpo(group):
    return _standardised([episode.score for episode in group.episodes])


def dr_grpo(group):
    scores = [episode.score for episode in group.episodes]
    return [score - statistics.fmean(scores) for score in scores]


async def rloo(group):
    scores = [episode.score for episode in group.episodes]
    return [score - (sum(scores) - score) / (len(scores) - 1) for score in scores]


def gigpo(group, gamma=0.5, step_weight=2):
    result = [[a] * len(e.turns) for a, e in zip(grpo(group), group.episodes, strict=True)]
    peers = defaultdict(dict)
    for i, episode in enumerate(group.episodes):
        for t, turn in enumerate(episode.turns):
            later = enumerate(episode.turns[t:])
            peers[turn.info["state_key"]][i, t] = sum(gamma**k * one.reward for k, one in later)
    for returns in peers.values():
        for (i, t), value in zip(returns, _standardised(list(returns.values())), strict=True):
            result[i][t] += step_weight * value
    return result


@at.advantage(batch=True)
async def gae(batch):
    critic, result = batch.settings.critic, await batch.values()
    for group, episodes in zip(batch.groups, result, strict=True):
        for episode, turns in zip(group.episodes, episodes, strict=True):
            following = running = 0
            for turn, values in reversed(list(zip(episode.turns, turns, strict=True))):
                for n in reversed(range(len(values))):
                    reward = turn.reward if n == len(values) - 1 else 0
                    error, following = (
                        reward + critic.gamma * following - values[n],
                        float(values[n]),
                    )
                    values[n] = running = error + critic.gamma * critic.lam * running
    every = [float(a) for episodes in result for turns in episodes for turn in turns for a in turn]
    mean, deviation = statistics.fmean(every), statistics.stdev(every)
    return [[[(turn - mean) / deviation for turn in turns] for turns in one] for one in result]


class Counting(at.Source):
    """It plays each problem twice as often as usual, and counts its groups."""

    made = 0

    async def group(self, index):
        task, name = self.task, f"{self.task.prefix}g{index}"
        seeds = {
            f"{name}.{n}": at.derive_seed(index, n)
            for n in range(2 * task.limits.episodes_per_group)
        }
        episodes = await task.play(task.problems.training(index), seeds)
        self.made += 1
        return at.Group(name, task.name, tuple(episodes))

    def baselines(self):
        async def again(name, problem, seed):
            return await self.evaluate(name, problem, seed)

        return {"itself": again}

    def metrics(self):
        return {"made": self.made}

    def state_dict(self):
        return {"made": self.made}

    def load_state_dict(self, state):
        self.made = state["made"]


class Stopping(at.Source):
    """It calls `stop`, once, as its seventh group begins."""

    stop = None

    async def group(self, index):
        if index == 6 and (stop := Stopping.stop):
            Stopping.stop = None
            stop()
            await asyncio.Event().wait()
        return await super().group(index)
