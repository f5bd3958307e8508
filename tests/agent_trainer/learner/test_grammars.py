"""Replies under a grammar: their form, and the distribution that they are trained under."""

import copy
import functools
import itertools
import json
from dataclasses import replace
from types import SimpleNamespace

import jsonschema
import pytest
import torch

import agent_trainer as at
from agent_trainer.chat.constraints import Constraint
from agent_trainer.chat.template import Chat
from agent_trainer.learner import head
from agent_trainer.learner.networks import PolicyNetwork
from agent_trainer.learner.packing import pack
from agent_trainer.model.grammar import Matcher
from agent_trainer.rollout.model_policy import ModelPolicy
from agent_trainer.sampler.interface import Request
from agent_trainer.sampler.native import NativeEngine
from agent_trainer.sampler.stock import StockEngine
from agent_trainer.trajectory import Sample
from tests.chat_families import FAMILIES
from tests.helpers import ROWS, complete, small_config, wait
from tests.libraries import trains
from tests.models import flat_gradient, model_pair, relative_error, stock_distributions
from tests.scripted import byte_tokenizer

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "enum": ["hello", "Oslo"]},
        "days": {"type": "integer", "minimum": 1, "maximum": 30},
    },
    "required": ["city", "days"],
    "additionalProperties": False,
}
TOOL = {
    "type": "function",
    "function": {"name": "forecast", "description": "Tells.", "parameters": SCHEMA},
}
PROMPT = (5, 6, 7)
config = functools.cache(
    lambda: small_config("rollout.max_reply_tokens=300", "rollout.max_context_tokens=9000")
)


@pytest.fixture(scope="module")
def parts():
    """A model with more rows in its head than there are tokens, and a grammar for it."""
    chat = Chat(byte_tokenizer())
    return *model_pair("llama", vocab_size=600), Constraint(SCHEMA, ()).grammar(chat, ""), chat


def renormalised(model, sample, temperature):
    """The slow way: whole distributions, cut down to the allowed ids."""
    whole = stock_distributions(model, sample.prompt_ids, sample.reply_ids, temperature)
    for place, token in enumerate(sample.reply_ids):
        ids = list(range(len(whole[place])))
        if sample.grammar:
            ids = Matcher(sample.grammar, sample.reply_ids[:place]).allowed_ids()
        logprobs = whole[place, ids].log_softmax(0)
        yield logprobs[ids.index(token)], -(logprobs.exp() * logprobs).sum()


def sampled(model, grammar, engine=NativeEngine):
    """Free replies share the batch and the prompt with the others."""
    requests = [
        Request(PROMPT, 40, 0.7, n, grammar.stop_ids, grammar if n else None) for n in range(5)
    ]
    replies = complete(engine(model, config().sampler), requests)
    return [
        Sample(str(n), 0, PROMPT, reply.ids, reply.logprobs, grammar=request.grammar)
        for n, (request, reply) in enumerate(zip(requests, replies, strict=True))
    ]


def test_both_engines_draw_valid_replies_from_the_renormalised_distribution(parts):
    stock, ours, grammar, chat = parts
    samples = sampled(ours, grammar)
    assert [s.reply_ids for s in samples] == [
        s.reply_ids for s in sampled(stock, grammar, StockEngine)
    ]
    for sample in samples:
        expected = [logprob.item() for logprob, _ in renormalised(stock, sample, 0.7)]
        assert sample.sampler_logprobs == pytest.approx(expected, abs=1e-4)
        if sample.grammar:
            jsonschema.validate(json.loads(chat.sampled_reply(sample.reply_ids)[0]), SCHEMA)


@pytest.mark.parametrize("as_trees", [True, False])
def test_log_probs_entropies_and_their_gradients_are_those_of_that_distribution(
    parts, monkeypatch, as_trees
):
    monkeypatch.setitem(head._LOGITS_PER_BLOCK, "cpu", 1)  # Some blocks then allow no token.
    stock, ours, grammar = (
        copy.deepcopy(parts[0]),
        copy.deepcopy(parts[1] if as_trees else parts[0]),
        parts[2],
    )
    samples = sampled(parts[1], grammar)
    samples.append(replace(samples[1], episode_id="the same tokens, drawn freely", grammar=None))
    [batch] = pack(samples, 10_000, as_trees, torch.device("cpu"))
    actual = torch.stack(PolicyNetwork(ours)(batch, 0.7), 1)
    expected = torch.stack(
        [torch.stack(pair) for s in batch.samples for pair in renormalised(stock, s, 0.7)]
    )
    assert torch.allclose(actual, expected, atol=1e-4)
    weights = torch.randn(actual.shape, generator=torch.Generator().manual_seed(0))
    (actual * weights).sum().backward()
    (expected * weights).sum().backward()
    assert relative_error(flat_gradient(ours), flat_gradient(stock)) < 1e-4


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_held_to_a_schema_and_to_a_call_in_its_own_syntax(parts, name):
    chat = FAMILIES[name].chat()
    engine = NativeEngine(parts[1], config().sampler)

    async def generate(request):  # The model is random, so the end of the prompt is enough.
        return complete(engine, [replace(request, prompt_ids=request.prompt_ids[-4:])])[0]

    async def talk():
        policy = ModelPolicy(config().rollout, 0, chat, SimpleNamespace(generate=generate))
        asked = [{"role": "user", "content": "Weather?"}]
        call = await policy.chat(asked, [TOOL], tool_choice="forecast", stop="never")
        asked += [call, {"role": "tool", "content": "Rain"}]
        answer = await policy.chat(asked, [TOOL], tool_choice="none", schema=SCHEMA)
        await policy.chat(
            [*asked, answer, {"role": "user", "content": "Thanks"}], [TOOL], max_tokens=1
        )
        return call, answer, policy.turns

    call, answer, turns = wait(talk())
    jsonschema.validate(json.loads(call["tool_calls"][0]["function"]["arguments"]), SCHEMA)
    jsonschema.validate(json.loads(answer["content"]), SCHEMA)
    for earlier, later in itertools.pairwise(turns):
        said = earlier.prompt_ids + earlier.reply_ids
        assert later.prompt_ids[: len(said)] == said


async def fill_in(problem, policy):
    reply = await policy.chat(problem["prompt"], schema=SCHEMA)
    return json.loads(reply["content"])["days"] / 30


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["inline", "ray"])
def test_a_run_trains_under_the_grammar_in_its_kl_and_entropy_too(cluster):
    terms = ("algo.kl_coef=0.1", "algo.entropy_coef=0.01", f"cluster={cluster}")
    first = trains(*terms, "rollout.max_reply_tokens=60", dataset=ROWS, rollout=fill_in).metrics[1]
    assert first["train/kl"] < 1e-9 and first["train/entropy"] < 1  # A free token has over 4.


@pytest.mark.slow
def test_every_finished_reply_of_200_from_smollm2_fits_its_schema(smollm2_tokenizer):
    tags = {"type": "array", "items": {"enum": ["old", "big", "cold"]}, "maxItems": 2}
    fields = {"city": {"type": "string"}, "people": {"type": "integer", "minimum": 1}, "tags": tags}
    schema = SCHEMA | {"properties": fields, "required": list(fields)}

    async def describe(problem, policy):
        reply = await policy.chat(problem["prompt"], schema=schema)
        if policy.turns[-1].finish_reason == "stop":
            jsonschema.validate(json.loads(reply["content"]), schema)
        return 0.0

    settings = ("eval.repeats=200", "eval.temperature=1", "rollout.max_reply_tokens=48")
    rows = [{"prompt": "Name a city, as JSON."}]
    run = at.evaluate(
        *settings, "cluster=inline", "log.report=false", eval_dataset=rows, rollout=describe
    )
    [row] = run.metrics
    print(f"{row['eval/cut_off_share']:.1%} were cut off")
    assert row["eval/episodes"] == 200 and row["eval/cut_off_share"] < 0.5
