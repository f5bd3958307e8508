"""Measurements of a batch that take extra passes. They precede the update, and change nothing."""

import bisect
import random
import statistics
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np

from agent_trainer.algo.filters import group_score
from agent_trainer.algo.information import information_metrics
from agent_trainer.chat.template import Chat
from agent_trainer.cluster.handles import WorkerHandle
from agent_trainer.cluster.worker import Worker
from agent_trainer.config.schema import DiagnosticsConfig
from agent_trainer.learner.stats import Metrics
from agent_trainer.trajectory import Group, Ids, Sample, Turn, without_branches


class Pair(NamedTuple):
    """A prompt up to and including the tag that opens the reasoning, and that reasoning."""

    prompt: Ids
    reasoning: Ids


async def information(
    groups: Sequence[Group],
    settings: DiagnosticsConfig,
    chat: Chat,
    worker: WorkerHandle,
    seed: int,
) -> Metrics:
    """The mutual information between prompts and reasoning, for each task.

    Tasks are not pooled, since any policy's replies would tell two tasks apart.
    """
    tasks, metrics = dict.fromkeys(group.task for group in groups), Metrics()
    for task in tasks:
        pairs = _pairs([g for g in groups if g.task == task], settings, chat, random.Random(seed))
        prompts = list(dict.fromkeys(pair.prompt for pair in pairs))
        if len(prompts) < 2:
            continue
        replies = list(dict.fromkeys(pair.reasoning for pair in pairs))
        samples = [
            Sample(str(row), column, prompt, reply)
            for row, reply in enumerate(replies)
            for column, prompt in enumerate(prompts)
        ]
        scores = await worker.call(Worker.score, samples, "policy")
        table = np.reshape([scores[s.key].sum(dtype=float) for s in samples], (len(replies), -1))
        if not np.isfinite(table).all():  # The update warns of such weights.
            continue
        found = information_metrics(
            table[[replies.index(pair.reasoning) for pair in pairs]],
            [len(pair.reasoning) for pair in pairs],
            [prompts.index(pair.prompt) for pair in pairs],
        )
        metrics |= {f"information/{task}/{name}": value for name, value in found.items()}
    return metrics


async def gradient_norms(
    groups: Sequence[Group],
    buckets: int,
    score: Callable[[Sequence[Group]], Awaitable[list[Sample]]],
    worker: WorkerHandle,
) -> Metrics:
    """Gradient norms of the unfiltered groups, in buckets from low to high reward variance."""
    usable = [group for group in groups if group.completed and not group.set_aside]
    ranked = sorted(usable, key=lambda group: group_score(group, "std"))
    samples, metrics = await score(usable), Metrics()
    for number, places in enumerate(np.array_split(np.arange(len(ranked)), buckets)):
        if not (own := [ranked[place] for place in places]):
            continue
        ids = {episode.id for group in own for episode in group.episodes}
        norms = await worker.call(
            Worker.gradient_norms, [s for s in samples if s.episode_id in ids]
        )
        variance = statistics.fmean(group_score(group, "std") ** 2 for group in own)
        found = {"groups": len(own), "reward_variance": variance, **norms}
        metrics |= {f"gradients/{number}/{name}": value for name, value in found.items()}
    return metrics


def pair_of(turn: Turn, chat: Chat) -> Pair:
    """Splits a turn into its prompt and its reasoning, which is the whole reply if it has none.

    A token that lies partly in the reasoning counts as reasoning.
    """
    markers, ids = chat.format.reasoning, turn.reply_ids
    text = chat.decode(ids)
    opens = text.lstrip().startswith(markers.open)
    start = text.index(markers.open) + len(markers.open) if opens else 0
    end = text.find(markers.close, start)

    def spelt(count: int) -> int:
        return len(chat.decode(ids[:count]))

    first = bisect.bisect_right(range(len(ids) + 1), start, key=spelt) - 1
    last = bisect.bisect_left(range(len(ids) + 1), end, key=spelt) if end >= 0 else len(ids)
    if end == start or last <= first:
        return Pair(turn.prompt_ids, ids)
    return Pair(turn.prompt_ids + ids[:first], ids[first:last])


def _pairs(
    groups: Sequence[Group], settings: DiagnosticsConfig, chat: Chat, rng: random.Random
) -> list[Pair]:
    """Draws the turns to compare, at most one from each episode.

    A reply that a grammar shaped is left out, as it may be impossible after another prompt.
    """
    episodes = [e for group in groups for e in without_branches(group).completed if e.turns]
    takes_first = settings.information_turns == "first"
    turns = [episode.turns[0] if takes_first else rng.choice(episode.turns) for episode in episodes]
    turns = [turn for turn in turns if turn.reply_ids and not turn.grammar]
    drawn = rng.sample(turns, min(settings.information_pairs, len(turns)))
    return [pair_of(turn, chat) for turn in drawn]
