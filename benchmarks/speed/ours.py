"""A step of agent-trainer: its own loop, sampler and learner, on the workload's tokens."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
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
from agent_trainer.trajectory import episodes_of
from benchmarks.speed.episodes import Episodes
from benchmarks.speed.workload import LEARNING_RATE, Exchange, Played, Workload


def step(workload: Workload, overrides: Sequence[str] = (), onednn: bool = True) -> dict[str, Any]:
    """Also returns what it played in the warm-up and in the step, for the baselines to repeat."""
    torch.backends.mkldnn.enabled = onednn  # type: ignore[assignment]
    records, sampling = run_until_stopped(lambda: _train(workload, overrides))
    metrics, steps = records[-1].update.metrics, [episodes_of(r.batch.groups) for r in records]
    return {
        **records[-1].seconds,
        "grad_norm": metrics["train/grad_norm"],
        "logprob_max_diff": metrics["sampler/logprob_max_diff"],
        "computed_tokens": metrics["tokens/unique"],
        "draft_acceptance": sampling["sampler/draft_acceptance"],
        "drafted_share": sampling["sampler/drafted_share"],
        "played": [[[(t.prompt_ids, t.reply_ids) for t in e.turns] for e in s] for s in steps],
    }


def rollout(workload: Workload, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The step without its update."""

    async def play() -> dict[str, Any]:
        async with _trainer(workload, overrides) as trainer:
            source = Episodes(workload, trainer.config, trainer.samplers.pool.route(0))
            await together(map(source.group, range(workload.groups)))
            await trainer.samplers.publish(0)
            started, timed = time.perf_counter(), range(workload.groups, 2 * workload.groups)
            episodes = episodes_of(await together(map(source.group, timed)))
            seconds = time.perf_counter() - started
        played = [[(turn.prompt_ids, turn.reply_ids) for turn in e.turns] for e in episodes]
        return {"rollout": seconds, "update": 0.0, "played": [played]}

    return run_until_stopped(play)


def vllm_rollout(workload: Workload, played: list[Played]) -> dict[str, Any]:
    """vLLM with prefix caching, started as `sampler=vllm` starts it. No episode waits for another.

    It cannot be steered, so it draws its own replies, of the recorded lengths. It runs in other
    processes, so its memory is not measured.
    """

    async def play() -> dict[str, Any]:
        async with _trainer(workload, ["sampler=vllm", "sampler.cache_mb=2048"]) as trainer:
            sampler = trainer.samplers.pool.route(0)
            await together(_replay(workload, sampler, n, e[:1]) for n, e in enumerate(played[-1]))
            await trainer.samplers.publish(0)
            started = time.perf_counter()
            await together(_replay(workload, sampler, n, e) for n, e in enumerate(played[-1]))
            return {"rollout": time.perf_counter() - started, "update": 0.0, "peak_gb": 0.0}

    return run_until_stopped(play)


async def _replay(work: Workload, sampler: Sampler, episode: int, turns: list[Exchange]) -> None:
    """A prompt that goes on from a reply gets the sampler's own, so that its cache serves."""
    recorded = own = Exchange((), ())
    for number, turn in enumerate(turns):
        known = own.prompt + own.reply if recorded.starts(turn.prompt) else ()
        prompt, seed = known + turn.prompt[len(known) :], derive_seed(episode, number)
        reply = await sampler.generate(Request(prompt, len(turn.reply), work.temperature, seed, ()))
        recorded, own = turn, Exchange(prompt, reply.ids)


@asynccontextmanager
async def _trainer(workload: Workload, overrides: Sequence[str]) -> AsyncIterator[Trainer]:
    config = load_config(
        [
            "experiment=pomdp_smollm2" + ("_learn" if workload.is_agent else ""),
            "cluster=inline",
            "run.steps=2",
            "algo.aggregation=token_mean",
            f"rollout.temperature={workload.temperature}",
            f"rollout.max_context_tokens={4096 if workload.is_agent else 2**16}",
            f"optim.lr={LEARNING_RATE}",
            *overrides,
        ]
    )
    async with place_workers(config, Path()) as worker:
        await worker.call(Worker.load, WorkerSettings.of(config), workload.model)
        samplers = Samplers(config, worker, workload.model, Path())
        await samplers.publish(0)
        yield Trainer(config, Algorithm.of(config.algo), worker, samplers)


async def _train(
    workload: Workload, overrides: Sequence[str]
) -> tuple[list[StepRecord], dict[str, float | None]]:
    records = []
    async with _trainer(workload, overrides) as trainer:
        source = Episodes(workload, trainer.config, trainer.samplers.pool.route(0))
        feeds, rules = {"benchmark": Feed(source)}, Rules(workload.groups, 2)
        async with open_buffer(feeds, rules, BufferState(), 0) as buffer:
            for step in (1, 2):
                started = time.perf_counter()
                batch = await buffer.take()
                seconds, sampling = time.perf_counter() - started, trainer.samplers.step_metrics()
                records.append(await trainer.learn(step, batch, buffer, seconds))
    return records, sampling
