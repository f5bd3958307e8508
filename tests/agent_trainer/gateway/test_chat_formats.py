"""The chat route reads each family's replies, whole and streamed."""

import json

import openai
import pytest

import agent_trainer as at
from tests.chat_families import ARGUMENTS, FAMILIES, UNREADABLE, forecast, sampled
from tests.gateways import HELLO, served

TOOLS = [at.tool_schema(forecast)]


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    limits = "rollout.max_reply_tokens=400 rollout.max_turns=6 rollout.max_context_tokens=8192"
    with served(tmp_path_factory.mktemp("formats"), *limits.split()) as own:
        yield own


@pytest.fixture
def episode_of(gate):
    """Claims an episode in which the model is of a family, and gives these replies."""
    claims = []

    def claim(family, *replies):
        gate.gateway.generator.chat, tokenizer = family.chat(), family.tokenizer()
        gate.script(*(sampled(tokenizer, reply) for reply in replies))
        claims.append(own := gate.claim())
        return own, gate.gateway.swarm.open[own["episode_uuid"]].policy

    yield claim
    for own in claims:
        gate.end(own, route="abort_episode")


def ask(gate, claim, messages, stream, **options):
    if not stream:
        return gate.say(claim, messages, **options).choices[0]
    with gate.model(claim).chat.completions.stream(model="", messages=messages, **options) as s:
        return s.get_final_completion().choices[0]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_goes_there_and_back_and_one_in_reasoning_does_not(gate, episode_of, name, stream):
    family = FAMILIES[name]
    last = family.after_result().saying("Wet.", thought=family.call)
    claim, policy = episode_of(family, family.calling("hello"), last)
    choice = ask(gate, claim, HELLO, stream, tools=TOOLS)
    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("forecast", ARGUMENTS)
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain."}
    ending = ask(gate, claim, [*HELLO, choice.message, result], stream, tools=TOOLS)
    assert (choice.finish_reason, ending.finish_reason) == ("tool_calls", "stop")
    assert not ending.message.tool_calls and ending.message.content.endswith("</think>Wet.")
    first, second = policy.turns
    assert second.prompt_ids[: len(said := first.prompt_ids + first.reply_ids)] == said


@pytest.mark.parametrize("name", ["gpt-oss", "Gemma 4", "Mistral Medium 3.5", "invented"])
def test_reasoning_is_streamed_in_think_tags_as_it_grows(gate, episode_of, name):
    family, thought = FAMILIES[name], "Clouds are gathering over the hills. hello"
    claim, policy = episode_of(family, family.saying("It will rain by the evening.", thought))
    parts = [chunk.choices[0].delta.content for chunk in gate.say(claim, stream=True)]
    assert "".join(parts) == f"<think>{thought}</think>It will rain by the evening."
    assert len(list(filter(None, parts))) > 3
    gate.say(claim, [*HELLO, {"role": "assistant", "content": "".join(parts)}, *HELLO])
    first, second = policy.turns
    assert second.prompt_ids[: len(said := first.prompt_ids + first.reply_ids)] == said


def test_only_a_request_with_tools_is_refused_if_calls_cannot_be_read(gate, episode_of):
    claim, _ = episode_of(UNREADABLE, "Hi.</s>")
    with pytest.raises(openai.BadRequestError, match="cannot be read"):
        gate.say(claim, tools=TOOLS)
    assert gate.say(claim).choices[0].message.content == "Hi."
