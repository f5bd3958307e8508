"""The samplers: their speed against `generate`, and their agreement with the learner."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import torch
import transformers

from agent_trainer.cluster.worker import Worker
from agent_trainer.gpu_check.bench import Bench, flat
from agent_trainer.gpu_check.report import Finding, SkippedError
from agent_trainer.model.precision import GAP_TOLERANCE, logprob_gap
from agent_trainer.sampler.interface import Completion, Request
from agent_trainer.trajectory import Sample


def native(bench: Bench) -> Iterator[Finding]:
    config = bench.config()
    layers, requests = bench.fitting_layers(config), _one_turn(bench)
    yield Finding("Layers", f"{layers} of {bench.size.layers}")
    worker = bench.worker(config, layers)
    seconds, findings = _measure(bench, worker, requests, 0)
    yield from findings
    del worker
    bench.free_memory()
    model = transformers.AutoModelForCausalLM.from_pretrained(bench.model(layers)).to(bench.device)
    _generate(model, requests[:2], 2)
    stock, _ = bench.timed(partial(_generate, model, requests, requests[0].max_tokens))
    times = f"{seconds:.2f} s with an adapter, against {stock:.2f} s without"
    yield Finding("Against `generate`", f"{stock / seconds:.2f} times as fast: {times}")


def vllm(bench: Bench, rank: int) -> Iterator[Finding]:
    """Checks vLLM across an update: it starts, sleeps, gets the new weights and samples."""
    if importlib.util.find_spec("vllm") is None:
        raise SkippedError("vLLM is not installed")
    cache = ["sampler.cache_mb=64"] if bench.device.type == "cpu" else []
    config = bench.config("sampler=vllm", f"model.lora.rank={rank}", "optim.lr=1e-4", *cache)
    layers, requests = bench.fitting_layers(config), _one_turn(bench)
    yield Finding("Layers", f"{layers} of {bench.size.layers}")
    with closing(bench.worker(config, layers)) as worker:
        yield Finding("Start", f"{bench.timed(partial(worker.publish, 0))[0]:.0f} s")
        worker.update(bench.samples(episodes=2), 1, True)
        seconds, _ = bench.timed(partial(worker.publish, 1))
        yield Finding("New weights, with their checksums", f"{seconds:.1f} s", True)
        yield from _measure(bench, worker, requests, 1)[1]


def requests_for(bench: Bench, samples: Sequence[Sample]) -> list[Request]:
    """A request for each sample's prompt, with no stop token, so all replies have one length."""
    length = bench.size.reply_tokens // 2
    return [Request(s.prompt_ids, length, 1.0, seed, ()) for seed, s in enumerate(samples)]


def sample_all(worker: Worker, requests: Sequence[Request]) -> list[Completion]:
    done = worker.advance(dict(enumerate(requests)))
    while len(done) < len(requests):
        done |= worker.advance({})
    return [done[ticket] for ticket in range(len(requests))]


def gap_to_learner(worker: Worker, requests: list[Request], replies: list[Completion]) -> float:
    pairs = enumerate(zip(requests, replies, strict=True))
    samples = [Sample("", n, request.prompt_ids, reply.ids) for n, (request, reply) in pairs]
    sampled = torch.tensor([logprob for reply in replies for logprob in reply.logprobs])
    return logprob_gap((flat(worker.logprobs(samples), samples) - sampled).numpy(), 1.0)


def _one_turn(bench: Bench) -> list[Request]:
    return requests_for(bench, [sample for sample in bench.samples() if sample.key[1] == 1])


def _measure(
    bench: Bench, worker: Worker, requests: list[Request], version: int
) -> tuple[float, list[Finding]]:
    sample_all(worker, requests[:2])  # The first call also loads kernels.
    worker.publish(version)  # It empties the cache.
    seconds, replies = bench.timed(partial(sample_all, worker, requests))
    rate = sum(len(reply.ids) for reply in replies) / seconds
    gap = gap_to_learner(worker, requests, replies)
    return seconds, [
        Finding(f"{len(requests)} replies at once", f"{rate:,.0f} sampled tokens a second"),
        Finding("Gap to the learner's log-probs", f"{gap:.1e}", gap <= GAP_TOLERANCE["bfloat16"]),
    ]


@torch.inference_mode()
def _generate(model: transformers.PreTrainedModel, requests: list[Request], length: int) -> None:
    width = max(len(request.prompt_ids) for request in requests)
    padded = [(-1,) * (width - len(one.prompt_ids)) + one.prompt_ids for one in requests]
    ids = torch.tensor(padded, device=model.device)
    settings = transformers.GenerationConfig(max_new_tokens=length, do_sample=True, top_k=0)
    model.generate(ids.clamp(min=0), settings, attention_mask=(ids >= 0).long())  # type: ignore[operator]
