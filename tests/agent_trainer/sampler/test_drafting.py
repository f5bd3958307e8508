"""Drafts save passes, and change neither the tokens nor their log-probs."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from agent_trainer.model.attention import _stacks
from agent_trainer.model.tree import build_tree
from agent_trainer.sampler import decoding
from agent_trainer.sampler.drafting import Drafter, Guess, PassCost, _longest_match
from agent_trainer.sampler.drawing import OpenReply, draw
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.native import NativeEngine
from tests.agent_trainer.sampler.test_engines import assert_stock_logprobs, limits
from tests.helpers import complete
from tests.models import TREE_ARCHITECTURES, cached_pair, count_tokens, model_pair, stock_logprobs

LAPTOP = PassCost(fixed=20, per_key=0.001)


def engine_for(model, draft_tokens, replies=4096, cache_mb=64):
    own = limits(max_batch_replies=replies, cache_mb=cache_mb, draft_tokens=draft_tokens)
    return NativeEngine(model, own)


def play(engine, seed):
    """Three turns of six episodes, each of which goes on from its own history."""
    rng, turns = random.Random(seed), []
    system = tuple(rng.choices(range(3, 20), k=rng.choice([1, 40])))
    prompts = [(*system, 3 + n % 2) for n in range(6)]
    for turn in range(3):
        requests = [
            Request(prompt, rng.randint(1, 40), rng.choice([0, 0.05, 0.3]), 6 * turn + n, (2,))
            for n, prompt in enumerate(prompts)
        ]
        replies = complete(engine, requests)
        turns += zip(requests, replies, strict=True)
        prompts = [(*p, *reply.ids, 5) for p, reply in zip(prompts, replies, strict=True)]
    return turns


@pytest.mark.parametrize("architecture", TREE_ARCHITECTURES)
@pytest.mark.parametrize(("seed", "replies", "cache_mb"), [(0, 6, 64), (1, 4, 0.02), (5, 6, 64)])
def test_a_seed_gives_the_same_tokens_with_drafts_and_without(
    architecture, device, monkeypatch, seed, replies, cache_mb
):
    monkeypatch.setattr(decoding, "_SPARE_COLUMNS", 8)
    stock, ours = cached_pair(architecture, device)
    plain, drafted = (play(engine_for(ours, n, replies, cache_mb), seed) for n in (0, 12))
    assert [reply.ids for _, reply in drafted] == [reply.ids for _, reply in plain]
    assert 0 < sum(r.accepted for _, r in drafted) < sum(r.drafted for _, r in drafted)
    assert not any(reply.drafted for _, reply in plain)
    for request, reply in drafted:
        expected = stock_logprobs(stock, request.prompt_ids, reply.ids, request.temperature or 1)
        assert reply.logprobs == pytest.approx(expected.tolist(), abs=1e-3)


def fit_of_pairs(monkeypatch):
    """The p-value of 3,000 two-token replies, whose first token is always drafted as 5."""
    stock, ours = cached_pair("llama")
    monkeypatch.setattr(Drafter, "_guess", lambda *_: Guess(chr(5), 8))
    monkeypatch.setattr(Drafter, "lengths", lambda _, guesses, room, keys: room)
    requests = [Request((3, 4), 2, 1.5, seed, ()) for seed in range(3000)]
    replies = complete(engine_for(ours, 1), requests)
    assert all(reply.drafted == 1 for reply in replies)
    counts = Counter(reply.ids for reply in replies)
    pairs = list(itertools.product(range(stock.config.vocab_size), repeat=2))
    chances = torch.stack([stock_logprobs(stock, (3, 4), p, 1.5).sum().exp() for p in pairs])
    expected = 3000 * torch.nn.functional.normalize(chances.detach().double(), p=1, dim=0)
    return chisquare([counts[pair] for pair in pairs], expected.numpy()).pvalue


def test_drafted_replies_follow_the_models_distribution(monkeypatch):
    assert fit_of_pairs(monkeypatch) > 0.001


def test_that_check_fails_for_a_draft_that_is_accepted_too_readily(monkeypatch):
    follow = OpenReply.follow

    def lenient(reply, draft, tokens, logprobs, version):
        if draft and reply.request.seed % 10 == 0:
            tokens = [draft[0], *tokens[1:]]
        return follow(reply, draft, tokens, logprobs, version)

    monkeypatch.setattr(OpenReply, "follow", lenient)
    assert fit_of_pairs(monkeypatch) < 1e-6


def test_a_reply_that_repeats_itself_takes_few_passes():
    stock, ours = model_pair("llama")
    counts, request = count_tokens(ours), Request((3, 4, 5), 60, 0, 0, ())
    engine = engine_for(ours, 12)
    [first] = complete(engine, [request])
    counts.clear()
    [again] = complete(engine, [request])
    assert again.ids == first.ids and len(counts) <= 10
    assert again.accepted == 60 - len(counts)
    assert_stock_logprobs(stock, request, again)


def test_with_nothing_to_copy_drafts_switch_themselves_off():
    ours = cached_pair("llama")[1]
    requests = [Request((3, n), 200, 100.0, n, ()) for n in range(8)]
    assert sum(reply.drafted for reply in complete(engine_for(ours, 12), requests)) < 0.05 * 1600


def test_drafts_are_shorter_in_a_larger_batch_and_after_misses():
    def length(rows, sampled):
        drafter, guess = Drafter(12, LAPTOP), Guess("a" * 12, 8)
        for text in sampled * 20:
            drafter.learn(guess, text)
        return drafter.lengths([guess] * rows, [99] * rows, keys=100)[0]

    usual = ["a" * 9 + "b"]
    assert 12 == length(1, usual) > length(16, usual) > length(128, usual)
    assert length(16, usual) > length(16, ["ab"]) > length(16, ["b"]) == 0


@settings(max_examples=200)
@given(st.text("ab", min_size=1, max_size=30), st.text("ab", max_size=30))
def test_the_match_is_the_longest_and_then_the_latest(text, source):
    found = [
        (length, place)
        for place in range(1, len(source))
        for length in range(1, len(text) + 1)
        if source[:place].endswith(text[-length:])
    ]
    assert _longest_match(text, source, 1) == max(found, default=(0, len(source)))


@pytest.mark.parametrize("vocabulary", [5, 128, 1000])
def test_a_draw_inverts_the_whole_cumulative_distribution(vocabulary):
    generator = torch.Generator().manual_seed(vocabulary)
    logits = 4 * torch.randn(3, vocabulary, generator=generator)
    logits[:, [0, -1]] = -torch.inf
    points = [0.0, 1 - 2**-53, *torch.rand(300, generator=generator).tolist()]
    sources, temperatures = [n % 3 for n in range(len(points))], [0.5, 1.0, 2.0]
    tokens, logprobs = draw(logits, temperatures, sources, points)
    for source, point, token, logprob in zip(sources, points, tokens, logprobs, strict=True):
        expected = (logits[source].double() / temperatures[source]).log_softmax(-1)
        below = expected[:token].exp().sum()
        assert below - 1e-6 <= point <= below + expected[token].exp() + 1e-6
        assert 0 < token < vocabulary - 1 and abs(logprob - expected[token]) < 1e-4


def test_a_next_turn_copies_only_its_new_tokens_to_its_seat(monkeypatch):
    ours, copied, real = cached_pair("llama")[1], [], decoding.Seats.take

    def take(seats, paths):
        held = real(seats, paths)
        copied.append(sum(map(len, paths)) - sum(held))
        return held

    monkeypatch.setattr(decoding.Seats, "take", take)
    engine, prompts = engine_for(ours, 0), [(9 - n,) * 100 for n in range(4)]
    replies = complete(engine, [Request(prompt, 5, 1.0, 0, ()) for prompt in prompts])
    longer = [(*prompt, *reply.ids, 1, 2) for prompt, reply in zip(prompts, replies, strict=True)]
    complete(engine, [Request(prompt, 5, 1.0, 0, ()) for prompt in longer])
    assert sum(copied) == 4 * (99 + 2)


def test_new_tokens_of_long_histories_are_not_scored_against_each_others_keys():
    rng = random.Random(0)
    tree = build_tree([(1, n, *rng.choices(range(9), k=2000)) for n in range(8)])
    queries = np.sort(np.concatenate([path[-35:] for path in tree.paths]))
    pairs = sum(stack.pairs for stack in _stacks(tree, queries, None, None, torch.device("cpu")))
    assert pairs <= 1.1 * (tree.positions[queries] + 1).sum()


def test_a_prompt_of_one_token_has_nothing_to_draft_from():
    stock, ours = cached_pair("llama", torch.device("cpu"))
    request = Request((5,), 6, 1.0, 0, ())
    [reply] = complete(engine_for(ours, 12), [request])
    expected = stock_logprobs(stock, request.prompt_ids, reply.ids).tolist()
    assert len(reply.ids) == 6 and reply.logprobs == pytest.approx(expected, abs=1e-4)
