import asyncio
import math
import random
from collections import Counter
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_trainer.config.schema import SamplerConfig
from agent_trainer.errors import UserError
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.native import NativeEngine
from agent_trainer.sampler.queue import QueuedSampler
from agent_trainer.sampler.stock import StockEngine
from tests.helpers import complete, wait
from tests.models import (
    TREE_ARCHITECTURES,
    cached_pair,
    conversations,
    count_tokens,
    model_pair,
    stock_distributions,
    stock_logprobs,
    stock_model,
)

limits = partial(
    SamplerConfig, backend="native", tensor_parallel=1, base_url=None, retries=0, draft_tokens=0
)
ROOMY = limits(max_batch_replies=4096, cache_mb=64)


def assert_stock_logprobs(stock, request, reply):
    expected = stock_logprobs(stock, request.prompt_ids, reply.ids, request.temperature or 1)
    assert reply.logprobs == pytest.approx(expected.tolist(), abs=2e-4)


@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([0.001, 0.03, 64.0]))
def test_logprobs_are_stock_whatever_the_arrivals_batch_and_cache(
    architecture, device, seed, batch, cache_mb
):
    stock, ours = cached_pair(architecture, device)
    rng = random.Random(seed)
    prompts = [s.prompt_ids for s in conversations(rng, rng.choice([0, 1, None]))] + [(7,)]
    requests = [
        Request(prompt, rng.randint(1, 20), rng.choice([0, 0.3, 0.7, 1.5]), n, (2,))
        for n, prompt in enumerate(rng.choices(prompts, k=16))
    ]
    engine = NativeEngine(
        ours, limits(max_batch_replies=batch, cache_mb=cache_mb, draft_tokens=seed % 9)
    )
    unsent, done = list(enumerate(requests)), {}
    while len(done) < len(requests):
        done |= engine.advance(dict(unsent.pop() for _ in range(rng.randint(0, len(unsent)))))
    for ticket, request in enumerate(requests):
        reply = done[ticket]
        assert_stock_logprobs(stock, request, reply)
        assert 2 not in reply.ids[:-1] and len(reply.ids) <= request.max_tokens
        assert reply.finish_reason == ("stop" if reply.ids[-1] == 2 else "length")
        assert reply.finish_reason == "stop" or len(reply.ids) == request.max_tokens


def test_long_prompts_and_replies_outgrow_every_buffer(device):
    stock, ours = cached_pair("llama", device)
    rng = random.Random(0)
    requests = [Request(tuple(rng.choices(range(9), k=800)), 150, 1.0, n, ()) for n in range(3)]
    for request, reply in zip(requests, complete(NativeEngine(ours, ROOMY), requests), strict=True):
        assert_stock_logprobs(stock, request, reply)


@pytest.mark.parametrize("engine", [NativeEngine, StockEngine])
def test_tokens_follow_the_stated_distribution_and_not_the_models_own_settings(engine):
    stock, ours = model_pair("llama")
    ours.generation_config.update(do_sample=True, top_k=2, repetition_penalty=5.0, temperature=0.1)
    replies = complete(engine(ours, ROOMY), [Request((3, 4), 1, 1.5, n, ()) for n in range(4000)])
    counts = Counter(reply.ids[0] for reply in replies)
    expected = (4000 * stock_distributions(stock, (3, 4), (0,), 1.5)[0].exp()).tolist()
    chi_squared = sum((counts[token] - mean) ** 2 / mean for token, mean in enumerate(expected))
    assert chi_squared < 49.7  # The 0.999 quantile at 23 degrees of freedom.


def test_greedy_is_stock_generate():
    stock, ours = cached_pair("qwen3")
    expected = stock.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=12, do_sample=False)[0, 3:]
    [reply] = complete(NativeEngine(ours, ROOMY), [Request((3, 4, 5), 12, 0, 0, (0,))])
    assert list(reply.ids) == expected.tolist()


def test_a_reply_depends_on_its_seed_and_not_on_its_neighbours():
    stock, ours = cached_pair("llama")
    requests = [Request((3, 4, 5 + n % 2), 12, 1.0, n, (0,)) for n in range(6)]
    together = [reply.ids for reply in complete(NativeEngine(ours, ROOMY), requests)]
    assert together == [complete(NativeEngine(ours, ROOMY), [r])[0].ids for r in requests]
    assert together == [reply.ids for reply in complete(StockEngine(stock, ROOMY), requests)]
    assert len(set(together)) == 6


def test_shared_prefixes_and_earlier_turns_are_computed_once():
    ours = model_pair("llama")[1]
    engine, counts, system = NativeEngine(ours, ROOMY), count_tokens(ours), tuple(range(20)) * 5
    prompts = [(*system, n, n) for n in range(4)]
    replies = complete(engine, [Request(prompt, 5, 1.0, 0, ()) for prompt in prompts])
    assert sum(counts) == 100 + 4 * (2 + 4)
    counts.clear()
    longer = [
        (*prompt, *reply.ids, 1, 2, 3) for prompt, reply in zip(prompts, replies, strict=True)
    ]
    complete(engine, [Request(prompt, 5, 1.0, 0, ()) for prompt in longer])
    assert sum(counts) == 4 * (1 + 3 + 4)


def test_the_cache_keeps_to_its_limit():
    engine = NativeEngine(cached_pair("llama")[1], limits(max_batch_replies=4, cache_mb=0.05))
    rng = random.Random(0)
    for n in range(40):
        complete(engine, [Request(tuple(rng.choices(range(20), k=50)), 2, 1.0, n, ())])
    assert len(engine._cache) <= 0.05 * 2**20 / 256 + 51  # A token takes 256 bytes.


def test_new_weights_during_a_reply_leave_no_old_keys_and_no_new_budget():
    ours, request = model_pair("llama")[1], Request((3, 4, 5, 6), 8, 1.0, 0, ())
    engine = NativeEngine(ours, ROOMY)
    models = [stock_model("llama", initializer_range=scale) for scale in (0.2, 0.25, 0.3)]
    # A call returns when a reply ends, so short replies interrupt the long one after 3 and 5.
    assert list(engine.advance({0: request, 1: Request((1,), 3, 1.0, 0, ())})) == [1]
    for version, tokens in ((1, 2), (2, 9)):
        ours.load_state_dict(models[version].state_dict())
        engine.reset(version)
        done = engine.advance({1 + version: Request((1,), tokens, 1.0, 0, ())})
    reply = done[0]
    assert reply.versions == (0, 0, 0, 1, 1, 2, 2, 2)
    by_version = [stock_logprobs(model, request.prompt_ids, reply.ids).tolist() for model in models]
    assert reply.logprobs == pytest.approx(
        [by_version[v][n] for n, v in enumerate(reply.versions)], abs=1e-4
    )


@pytest.mark.parametrize("architecture", ["mistral", "gemma2", "bloom", "mamba"])
def test_the_fallback_engine_gives_stock_logprobs(architecture):
    model = stock_model(architecture)
    requests = [Request(tuple(range(1, 3 + 4 * n)), 12 - n, 0.7, n, (2,)) for n in range(4)]
    for request, reply in zip(requests, complete(StockEngine(model, ROOMY), requests), strict=True):
        assert_stock_logprobs(model, request, reply)


@pytest.mark.parametrize(("cache_mb", "most_rows"), [(64, 16), (0.5, 2)])
def test_the_fallback_engine_bounds_what_it_prefills_at_once(cache_mb, most_rows):
    model = stock_model("llama")
    engine = StockEngine(model, limits(max_batch_replies=256, cache_mb=cache_mb))
    counts = count_tokens(model)
    requests = [Request((n % 9,) * 1000, 1, 1.0, n, ()) for n in range(18)]
    complete(engine, requests)
    assert max(counts) == most_rows * 1000 and sum(counts) == 18_000


def test_diverged_weights_reach_every_waiting_episode_as_an_error():
    ours = model_pair("llama")[1]
    ours.lm_head.weight.data[0, 0] = math.nan
    engine = NativeEngine(ours, ROOMY)

    async def advance(requests, cancelled):
        return engine.advance(requests)

    async def ask():
        sampler = QueuedSampler(advance)
        replies = (sampler.generate(Request((1, 2), 3, 1.0, n, ())) for n in range(3))
        return await asyncio.gather(*replies, return_exceptions=True)

    assert [isinstance(error, UserError) and "diverged" in str(error) for error in wait(ask())] == [
        True
    ] * 3
