"""A step of agent-trainer: its own loop, sampler and learner, on the workload's tokens."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from agent_trainer.cluster.placement import place_workers
from agent_trainer.cluster.samplers import Samplers
from agent_trainer.cluster.worker import Worker
from agent_trainer.concurrency import together
from agent_trainer.config.compose import load_config
from agent_trainer.config.worker_settings import WorkerSettings
from agent_trainer.data.buffer import Feed, open_buffer
from agent_trainer.data.state import BufferState
from agent_trainer.data.supply import Rules
from agent_trainer.loop import Trainer
from agent_trainer.pause import run_until_stopped
from agent_trainer.sampler.interface import Request, Sampler
from agent_trainer.seeds import derive_seed
from agent_trainer.training.scoring import Algorithm
from agent_trainer.training.step import StepRecord
from agent_trainer.trajectory import Episode, Group, Turn, episodes_of
from benchmarks.speed.workload import LEARNING_RATE, Workload


def step(workload: Workload, overrides: Sequence[str] = (), onednn: bool = True) -> dict[str, Any]:
    """Also returns what it sampled in the warm-up and in the step, for the baselines to repeat."""
    torch.backends.mkldnn.enabled = onednn  # type: ignore[assignment]
    records = run_until_stopped(lambda: _train(workload, overrides))
    metrics = records[-1].update.metrics
    return {
        **records[-1].seconds,
        "grad_norm": metrics["train/grad_norm"],
        "logprob_max_diff": metrics["sampler/logprob_max_diff"],
        "computed_tokens": metrics["tokens/unique"],
        "replies": [
            [[t.reply_ids for t in e.turns] for e in episodes_of(r.batch.groups)] for r in records
        ],
    }


async def _train(workload: Workload, overrides: Sequence[str]) -> list[StepRecord]:
    config = load_config(
        [
            "experiment=pomdp_smollm2",
            "cluster=inline",
            "run.steps=2",
            "rollout.temperature=1.0",
            f"rollout.max_context_tokens={2**16}",
            f"optim.lr={LEARNING_RATE}",
            *overrides,
        ]
    )
    records = []
    async with place_workers(config, Path()) as worker:
        await worker.call(Worker.load, WorkerSettings.of(config), workload.model)
        samplers = Samplers(config, worker, workload.model, Path())
        feeds = {"benchmark": Feed(_Source(workload, samplers.pool.engines[0]))}
        async with open_buffer(feeds, Rules(workload.groups, 2), BufferState(), 0) as buffer:
            trainer = Trainer(config, Algorithm.of(config.algo), worker, samplers)
            for step in (1, 2):
                started = time.perf_counter()
                batch = await buffer.take()
                records.append(
                    await trainer.learn(step, batch, buffer, time.perf_counter() - started)
                )
    return records


class _Source:
    def __init__(self, workload: Workload, sampler: Sampler) -> None:
        self._workload, self._sampler = workload, sampler

    async def group(self, index: int) -> Group:
        timed, group = divmod(index, self._workload.groups)
        work = self._workload if timed else self._workload.warm_up
        episodes = range(group * work.group_size, (group + 1) * work.group_size)
        played = await together(self._play(work, episode) for episode in episodes)
        return Group(str(index), "benchmark", tuple(played))

    async def _play(self, work: Workload, episode: int) -> Episode:
        turns: list[Turn] = []
        for turn in range(work.turns):
            prompt = work.prompt(episode, [past.reply_ids for past in turns])
            request = Request(prompt, work.reply_tokens, 1.0, derive_seed(episode, turn), ())
            reply = await self._sampler.generate(request)
            reward = {"env": work.reward(episode) * (turn == work.turns - 1)}
            turns.append(
                Turn("", "", prompt, reply.ids, reply.logprobs, reply.versions, None, None, reward)
            )
        return Episode(str(episode), "", tuple(turns), "max_turns")
