"""The OpenAI routes, through the `openai` package."""

import json

import openai
import pytest

from agent_trainer.client import overflowed
from tests.gateways import HELLO, served, until

TOOL = {"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    limits = ("rollout.max_reply_tokens=200", "rollout.max_turns=6", "rollout.temperature=0.8")
    with served(tmp_path_factory.mktemp("openai"), *limits) as own:
        yield own


@pytest.fixture
def gate(running):
    yield running
    vars(running.gateway.generator.pool).pop("route", None)


@pytest.fixture
def claim(gate):
    own = gate.claim()
    own["turns"] = gate.gateway.swarm.open[own["episode_uuid"]].policy._turns.values()
    yield own
    gate.end(own, route="abort_episode")


def test_models_choices_and_usage(gate):
    assert [model.id for model in gate.model().models.list()] == ["tiny"]
    reply = gate.say(n=3, max_completion_tokens=5, seed=1, logprobs=True)
    assert [choice.index for choice in reply.choices] == [0, 1, 2]
    assert len({choice.message.content for choice in reply.choices}) == 3
    count = sum(len(choice.logprobs.content) for choice in reply.choices)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (8, count)
    assert reply.choices[0].finish_reason == "length" and count == 15


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_text_completions_are_not_shaped_like_chat(gate):
    gate.script("plain")
    for prompt in ("Say", ["Say"], [5, 6, 7]):
        reply = gate.model().completions.create(model="m", prompt=prompt)
        assert (reply.object, reply.choices[0].text) == ("text_completion", "plain")
        assert reply.usage.prompt_tokens == 3
    chunks = gate.model().completions.create(model="m", prompt="Say", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "plain"


def test_a_reply_in_chunks_is_the_reply_in_one_piece(gate):
    options = {"temperature": 0, "max_tokens": 70}
    whole = gate.say(**options).choices[0].message.content
    chunks = list(gate.say(**options, stream=True, stream_options={"include_usage": True}))
    assert "".join(chunk.choices[0].delta.content for chunk in chunks[:-1]) == whole
    assert len(chunks) == 6 and chunks[-1].usage.completion_tokens == 70


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("before", ["", "é" * 7, "x" * 15 + "語" * 9])
def test_a_stop_string_ends_the_text_and_the_tokens(gate, claim, before, stream):
    gate.script(f"{before}STOP and on and on")
    reply = gate.say(claim, stop=["never", "STOP"], stream=stream)
    parts = [c.choices[0].delta for c in reply] if stream else [reply.choices[0].message]
    assert "".join(part.content for part in parts) == before
    [turn] = claim["turns"]
    assert (turn.output, turn.finish_reason) == (f"{before}STOP", "stop")
    assert len(turn.reply_ids) == len(turn.logprobs) == len(f"{before}STOP".encode())


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_with_a_quote_in_it_goes_there_and_back(gate, claim, stream):
    gate.script(
        'Wait. <tool_call>{"name":"note","arguments":{"text":"it\'s \\"so\\""}}</tool_call>'
    )
    if stream:
        with gate.model(claim).chat.completions.stream(model="", messages=HELLO, tools=[TOOL]) as s:
            choice = s.get_final_completion().choices[0]
    else:
        choice = gate.say(claim, tools=[TOOL]).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Wait.")
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "note",
        {"text": 'it\'s "so"'},
    )
    result = {"role": "tool", "tool_call_id": call.id, "content": [{"type": "text", "text": "ok"}]}
    gate.say(claim, [*HELLO, choice.message, result], tools=[TOOL])
    first, second = claim["turns"]
    assert second.prompt_ids[: len(said := first.prompt_ids + first.reply_ids)] == said
    assert '"name": "note"' in first.prompt and "<tool_response>\nok\n" in second.prompt


def test_options_that_the_learner_cannot_reproduce_are_overridden_openly(gate, claim):
    asked = {"temperature": 0, "top_p": 0.5, "seed": 1, "max_tokens": 999, "presence_penalty": 0}
    one, other = (gate.say(claim, **asked, extra_body={"novel": 1}) for _ in range(2))
    used = {"temperature": 0.8, "top_p": 1, "seed": None, "max_tokens": 200, "novel": None}
    assert one.overridden == used and one.choices[0].message != other.choices[0].message
    assert "overridden" not in gate.say(claim, temperature=0.8, top_p=1, max_tokens=1).model_extra


@pytest.mark.parametrize(
    "option",
    [
        {"logit_bias": {"5": 3}},
        {"response_format": {"type": "yaml"}},
        {"tool_choice": "required"},
        {"top_logprobs": 2},
        {"n": 0},
        {"n": 7},
        {"max_tokens": -1},
    ],
    ids=str,
)
def test_other_options_are_refused_by_name(gate, claim, option):
    name = "rollout.max_turns" if option == {"n": 7} else next(iter(option))
    with pytest.raises(openai.BadRequestError, match=name) as raised:
        gate.say(claim, **option)
    assert raised.value.type == "invalid_request_error" and not claim["turns"]


@pytest.mark.parametrize(
    ("route", "body", "reason"),
    [
        ("chat/completions", {"stop": ["x"] * 17}, "stop: List should have at most 16"),
        ("chat/completions", {"messages": [{"content": "x"}]}, "messages.0.role: Field required"),
        ("completions", {"prompt": ["a", "b"]}, "prompt: List should have at most 1"),
        ("completions", {"prompt": "a", "logprobs": 5}, "logprobs: Input should be less than"),
        (
            "chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages.0.content.0.type: Input should be 'text', not 'image_url'",
        ),
        ("messages", {"tools": [{"type": "web_search", "name": "w"}]}, "not 'web_search'"),
    ],
)
def test_a_refusal_names_the_key_and_what_is_wrong_with_its_value(gate, route, body, reason):
    hello = {"messages": [{"role": "user", "content": "x"}], "max_tokens": 1}
    assert reason in gate.post(f"v1/{route}", **hello | body).json()["error"]["message"]


@pytest.mark.parametrize("length", [1021, 10**6])
def test_overflow_is_reported_to_episodes_as_agentjet_does_and_to_others_as_openai(
    gate, claim, length
):
    long = [{"role": "user", "content": "x" * length}]
    [choice] = gate.say(claim, long).choices
    assert choice.finish_reason == "length" and overflowed(choice.message.content)
    assert "Exceeded max model context length. token_overflow" in choice.message.content
    assert overflowed(next(gate.say(claim, long, stream=True)).choices[0].delta.content)
    with pytest.raises(openai.BadRequestError) as raised:
        gate.say(None, long)
    assert raised.value.code == "context_length_exceeded" and not claim["turns"]


def test_a_reply_gets_what_room_the_context_has_left(gate):
    assert gate.say(None, [{"role": "user", "content": "x" * 1020}]).usage.total_tokens == 1024


def test_a_caller_that_hangs_up_leaves_no_turn(gate, claim):
    gate.script("late", seconds=600)
    with pytest.raises(openai.APITimeoutError):
        gate.say(claim, timeout=0.3)
    episode = gate.gateway.swarm.open[claim["episode_uuid"]]
    assert until(lambda: not episode.replies_in_progress) and not claim["turns"]


def test_a_stream_that_is_left_early_keeps_what_was_seen(gate, claim):
    gate.script("x" * 190, seconds=0.2)
    with gate.say(claim, stream=True) as stream:
        seen = next(stream).choices[0].delta.content
        [turn] = claim["turns"]
    assert seen and turn.output.startswith(seen)


def test_a_dropped_stream_that_is_asked_for_again_is_no_turn(gate, claim):
    episode = gate.gateway.swarm.open[claim["episode_uuid"]]
    gate.script("x" * 190, seconds=0.2)
    with gate.say(claim, stream=True) as stream:
        next(stream)
    until(lambda: not episode.replies_in_progress)
    gate.script("whole")
    gate.say(claim)
    assert [turn.output for turn in episode.policy.turns] == ["whole"]


def test_text_that_the_template_cannot_take_is_the_callers_fault(gate, monkeypatch):
    monkeypatch.setattr(gate.gateway.generator.chat._tokenizer, "chat_template", "{{ 1 + 'a' }}")
    with pytest.raises(openai.BadRequestError, match="chat template failed"):
        gate.say(messages=[{"role": "user", "content": "A prompt that is in no cache."}])
