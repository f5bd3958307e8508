"""Agents written with the real SDKs, trained through `Policy.serve` and through the gateway."""

import asyncio
import json

import anthropic
import httpx
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

import agent_trainer as at
from agent_trainer.chat.template import Chat
from tests.chat_families import FAMILIES, sampled
from tests.gateways import HELLO, served
from tests.helpers import ROWS, SMALL_BASE, took_steps
from tests.libraries import run_documented, trains
from tests.scripted import play_rows, script_runs

pytestmark = pytest.mark.usefixtures("offline")
CALL = '<tool_call>{"name":"double",  "arguments": {"n":21}}</tool_call>'  # Not as we write one.
THOUGHT = "<think>\nTwice 21.\n</think>\n\n"
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "enum": [1, 21]}},
    "required": ["n"],
}
ROOMY = ("rollout.max_reply_tokens=200", "log.token_ids=true")


def double(n: int) -> int:
    """Doubles a number."""
    return 2 * n


async def agents_sdk(question, endpoint, streams):
    import agents

    client = openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key)
    agent = agents.Agent("solver", instructions="Be brief.", tools=[agents.function_tool(double)])
    provider = agents.OpenAIProvider(openai_client=client)  # Its default is the Responses route.
    config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
    if not streams:
        return (await agents.Runner.run(agent, question, run_config=config)).final_output
    result = agents.Runner.run_streamed(agent, question, run_config=config)
    assert [event async for event in result.stream_events()]
    return result.final_output


async def anthropic_sdk(question, endpoint, streams):
    client = anthropic.AsyncAnthropic(base_url=endpoint.base_url, api_key=endpoint.api_key)
    runner = client.beta.messages.tool_runner(
        model="any",
        max_tokens=200,
        tools=[anthropic.beta_async_tool(async_double, name="double")],
        messages=[{"role": "user", "content": question}],
        stream=streams,
    )
    return (await runner.until_done()).content[-1].text


async def async_double(n: int) -> str:
    """Doubles a number."""
    return str(2 * n)


async def langgraph(question, endpoint, streams):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key, streaming=streams)

    async def think(state):
        return {"messages": [await model.bind_tools([double]).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([double]))
    graph.add_edge(START, "think").add_edge("tools", "think")
    graph.add_conditional_edges("think", tools_condition)
    return (await graph.compile().ainvoke({"messages": [question]}))["messages"][-1].content


def continues(turns):
    first, second = turns
    said = first.prompt_ids + first.reply_ids
    return second.prompt_ids[: len(said)] == said


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("agent", [agents_sdk, anthropic_sdk, langgraph])
def test_an_sdks_agent_trains_and_each_second_turn_continues_the_first(monkeypatch, agent, streams):
    """The replies are chosen, since an untrained model calls no tool."""
    script_runs(
        monkeypatch, lambda p, _: THOUGHT + ("It is 42." if "<tool_response>" in p else CALL)
    )
    episodes = []

    async def rollout(problem, policy):
        async with policy.serve() as endpoint:
            answer = await agent(problem["prompt"], endpoint, streams)
        episodes.append(policy.turns)
        return float(answer.endswith("It is 42."))

    hooks = {"dataset": ROWS, "rollout": rollout, "advantage": lambda group: [1, 1, 0]}
    run = at.train(*SMALL_BASE, *ROOMY, "run.eval_every=0", **hooks)
    assert took_steps(run) == [1, 2] and run.metrics[-1]["train/score"] == 1
    assert len(episodes) == 12 and all(map(continues, episodes))
    assert all("<tool_response>\n42\n" in second.prompt for _, second in episodes)


@pytest.mark.slow
def test_a_real_model_trains_on_forced_calls_through_an_sdk_and_repeats_exactly():
    async def rollout(problem, policy):
        async with policy.serve() as endpoint:
            client = anthropic.AsyncAnthropic(base_url=endpoint.base_url, api_key=endpoint.api_key)
            asked = {"model": "any", "tools": [{"name": "double", "input_schema": SCHEMA}]}
            messages = [{"role": "user", "content": problem["prompt"]}]
            reply = await client.messages.create(
                **asked, messages=messages, max_tokens=200, tool_choice={"type": "any"}
            )
            [call] = reply.content
            result = {"type": "tool_result", "tool_use_id": call.id, "content": "42"}
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": [result]},
            ]
            await client.messages.create(**asked, messages=messages, max_tokens=4)
        assert continues(policy.turns)
        return float(call.input["n"])

    one, other = (
        trains(*ROOMY, "run.deterministic=true", f"run.dir={name}", dataset=ROWS, rollout=rollout)
        for name in "ab"
    )
    assert [row["output"] for row in one.turns(step=2)] == [
        row["output"] for row in other.turns(step=2)
    ]
    at.train(*SMALL_BASE, *ROOMY, "mode=check", dataset=ROWS, rollout=rollout)


def test_the_manuals_agent_runs_on_a_real_model_whose_replies_are_cut_off(monkeypatch):
    run = run_documented("outside-agents.md", monkeypatch)
    assert [row["train/episodes"] for row in run.metrics[1:]] == [6, 6]


def test_an_endpoint_needs_its_key_ends_with_its_block_and_keeps_the_limit_on_turns():
    statuses = []

    async def rollout(problem, policy):
        async def ask(key):
            sent = {"json": {"input": "Hi"}, "headers": {"x-api-key": key}}
            statuses.append((await http.post(f"{first.base_url}/responses", **sent)).status_code)

        async with httpx.AsyncClient() as http:
            async with policy.serve() as first:
                await ask(first.api_key)
                await ask("wrong")
            await ask(first.api_key)
        async with policy.serve() as second:
            client = openai.OpenAI(base_url=second.base_url, api_key=second.api_key)
            while True:
                await asyncio.to_thread(client.responses.create, model="any", input="Hi")

    settings = ("rollout.max_turns=3", "rollout.episodes_per_group=1", "algo=ppo")
    [episode] = play_rows(["Hello"], *settings, rollout=rollout, rewards=[lambda **_: [1]]).episodes
    assert statuses == [200, 401, 401]
    assert (len(episode.turns), episode.end_reason, episode.score) == (3, "max_turns", 1)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    limits = ("rollout.max_reply_tokens=300", "rollout.max_context_tokens=4096")
    with served(tmp_path_factory.mktemp("sdks"), *limits) as own:
        own.own_chat = own.gateway.generator.chat
        yield own


@pytest.fixture
def gate(running):
    yield running
    vars(running.gateway.generator.pool).pop("route", None)
    running.gateway.generator.chat = running.own_chat


def post(gate, route, claim=None, **body):
    """A response's JSON, or that of each of its events."""
    headers = {"x-api-key": claim["openai_api_key"]} if claim else {}
    response = gate.http.post(f"/v1/{route}", json=body, headers=headers)
    if not body.get("stream"):
        return response.json()
    return [
        json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")
    ]


def turns_of(gate, claim):
    return gate.gateway.swarm.open[claim["episode_uuid"]].policy.turns


TOOLS = {
    "chat/completions": [
        {
            "type": "function",
            "function": {"name": "forecast", "description": "Tells.", "parameters": SCHEMA},
        }
    ],
    "responses": [
        {"type": "function", "name": "forecast", "description": "Tells.", "parameters": SCHEMA}
    ],
    "messages": [{"name": "forecast", "description": "Tells.", "input_schema": SCHEMA}],
}
REPLIES = [
    "",
    "Plain.",
    THOUGHT + "A longer answer. " * 4,
    "<think>never closed",
    THOUGHT + "So:" + CALL * 2,
]


@pytest.mark.parametrize("reply", REPLIES)
@pytest.mark.parametrize("has_tools", [False, True])
def test_the_sdks_types_validate_every_response_and_event(gate, reply, has_tools):
    gate.script(reply)
    asked = {"input": "Hi", "tools": TOOLS["responses"] * has_tools}
    whole = Response.model_validate(post(gate, "responses", **asked))
    events = list(
        map(
            TypeAdapter(ResponseStreamEvent).validate_python,
            post(gate, "responses", **asked, stream=True),
        )
    )
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert deltas == whole.output_text == events[-1].response.output_text and "think>" not in deltas

    asked = {"messages": HELLO, "max_tokens": 300, "tools": TOOLS["messages"] * has_tools}
    message = anthropic.types.Message.model_validate(post(gate, "messages", **asked))
    check = TypeAdapter(anthropic.types.RawMessageStreamEvent).validate_python
    assert list(map(check, post(gate, "messages", **asked, stream=True)))
    client = anthropic.Anthropic(base_url=gate.url, api_key="x")
    with client.messages.stream(model="any", **asked) as stream:
        streamed = stream.get_final_message()

    def said(one):
        return [
            (b.type, getattr(b, "text", 0), getattr(b, "thinking", 0), getattr(b, "input", 0))
            for b in one.content
        ]

    assert said(streamed) == said(message) and len(message.content) == len(whole.output)
    assert (message.stop_reason == "tool_use") == (has_tools and CALL in reply)
    assert client.messages.count_tokens(model="any", messages=HELLO).input_tokens > 0


@pytest.mark.parametrize("name", ["SmolLM2", "Qwen3", "Qwen3.5", "GLM-4.7", "gpt-oss", "Gemma 4"])
def test_all_three_routes_make_the_same_tokens_of_reasoning_and_a_call(gate, name):
    family = FAMILIES[name]
    tokenizer = family.tokenizer()
    gate.gateway.generator.chat = Chat(tokenizer, family.args)
    call = sampled(
        tokenizer, family.thought.format(" Hm. ") + family.call + (family.call_end or family.end)
    )
    gate.script(call)
    chat, responses, chained, messages = claims = [
        gate.claim(episode_type="eval") for _ in range(4)
    ]

    asked = {"tools": TOOLS["chat/completions"], "messages": HELLO}
    said = post(gate, "chat/completions", chat, **asked)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "Rain"}
    post(gate, "chat/completions", chat, **asked | {"messages": [*HELLO, said, result]})

    for claim in (responses, chained):
        first = post(gate, "responses", claim, tools=TOOLS["responses"], input=HELLO)
        assert [item["type"] for item in first["output"]] == ["reasoning", "function_call"]
        result = {
            "type": "function_call_output",
            "call_id": first["output"][1]["call_id"],
            "output": "Rain",
        }
        whole = {"input": [*HELLO, *first["output"], result]}
        later = (
            {"input": [result], "previous_response_id": first["id"]} if claim is chained else whole
        )
        post(gate, "responses", claim, tools=TOOLS["responses"], **later)

    blocks = post(gate, "messages", messages, tools=TOOLS["messages"], messages=HELLO)["content"]
    result = {"type": "tool_result", "tool_use_id": blocks[1]["id"], "content": "Rain"}
    later = [
        *HELLO,
        {"role": "assistant", "content": blocks},
        {"role": "user", "content": [result]},
    ]
    post(gate, "messages", messages, tools=TOOLS["messages"], messages=later)

    assert all(continues(turns_of(gate, claim)) for claim in claims)
    assert len({turns_of(gate, claim)[1].prompt_ids for claim in claims}) == 1


class Pick(BaseModel):
    is_big: bool


def test_each_route_gives_structured_output_and_a_chosen_tool(gate):
    client, asked = gate.model(), {"model": "any", "messages": HELLO}
    assert client.chat.completions.parse(**asked, response_format=Pick).choices[0].message.parsed
    assert client.responses.parse(model="any", input="Hi", text_format=Pick).output_parsed
    other = anthropic.Anthropic(base_url=gate.url, api_key="x")
    assert other.messages.parse(**asked, max_tokens=99, output_format=Pick).parsed_output
    chosen = {"type": "function", "function": {"name": "forecast"}}
    reply = gate.say(tools=TOOLS["chat/completions"], tool_choice=chosen, n=3)
    assert all(
        json.loads(c.message.tool_calls[0].function.arguments)["n"] in (1, 21)
        for c in reply.choices
    )
    events = post(
        gate,
        "responses",
        input="Hi",
        text={
            "format": {"type": "json_schema", "schema": SCHEMA | {"additionalProperties": False}}
        },
        stream=True,
    )
    assert json.loads(events[-1]["response"]["output"][0]["content"][0]["text"])["n"] in (1, 21)


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("responses", {"input": []}, "input is empty"),
        ("responses", {"input": "Hi", "previous_response_id": "x"}, "send the whole input"),
        ("responses", {"input": "Hi", "tools": [{"type": "web_search"}]}, "tools.0.type"),
        (
            "responses",
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input.0",
        ),
        ("responses", {"input": "Hi", "tool_choice": "required"}, "no such tool"),
        (
            "responses",
            {"input": "Hi", "text": {"format": {"type": "json_schema", "schema": {"type": "x"}}}},
            "cannot be enforced",
        ),
        ("messages", {"messages": [*HELLO, {"role": "assistant", "content": "A"}]}, "prefilled"),
        ("messages", {"messages": [{"role": "user", "content": "x" * 10**6}]}, "context length"),
    ],
)
def test_what_cannot_be_served_is_refused_in_the_protocols_shape(gate, route, body, message):
    refusal = post(gate, route, **body)
    assert message in refusal["error"]["message"]
    if route == "messages":
        anthropic.types.ErrorResponse.model_validate(refusal)
