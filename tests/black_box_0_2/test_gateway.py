"""The new routes, through `Policy.serve` and through the gateway, and structured replies."""

import asyncio
import json
from importlib.util import find_spec
from typing import Literal

import httpx
import pytest

import agent_trainer as at
from agent_trainer.client import Swarm
from tests.black_box.support import PATIENCE_SECONDS, assert_holds, episodes
from tests.black_box_0_2 import mine
from tests.black_box_0_2.support import ROWS, TEST_ROWS, free_port, small

HELLO = {"model": "any", "messages": [{"role": "user", "content": "Hello"}]}
PROMPT = "<|user|>Hello<|end|><|assistant|>"
AGAIN = "<|end|><|user|>Again<|end|><|assistant|>"


async def converse(endpoint):
    """Makes five turns, and returns the answer to each request."""
    base = {"base_url": endpoint.base_url, "timeout": PATIENCE_SECONDS}
    bearer, key = {"Authorization": f"Bearer {endpoint.api_key}"}, {"x-api-key": endpoint.api_key}
    async with httpx.AsyncClient(**base, trust_env=False, verify=False) as http:

        async def post(route, headers, **body):
            answer = (await http.post(route, json=body, headers=headers)).raise_for_status()
            return answer.text if body.get("stream") else answer.json()

        said = {"count": await post("/messages/count_tokens", key, **HELLO)}
        said["chat"] = await post("/chat/completions", bearer, **HELLO)
        said["message"] = await post("/messages", key, **HELLO, max_tokens=3)
        said["stream"] = await post("/v1/messages", key, **HELLO, max_tokens=3, stream=True)
        said["response"] = await post("/responses", bearer, model="any", input="Hello")
        last = {"previous_response_id": said["response"]["id"]}
        said["next"] = await post("/responses", bearer, model="any", input="Again", **last)
    return said


def assert_recorded(said, turns):
    chat, message, stream, response, _ = turns
    assert [row["input"] for row in turns] == [PROMPT] * 4 + [PROMPT + response["output"] + AGAIN]
    assert said["count"]["input_tokens"] == len(message["input_ids"])
    assert said["chat"]["choices"][0]["message"]["content"] == chat["output"]

    usage = {"input_tokens": len(message["input_ids"]), "output_tokens": len(message["output_ids"])}
    reason = {"length": "max_tokens", "stop": "end_turn"}[message["finish_reason"]]
    wanted = {"type": "message", "role": "assistant", "stop_reason": reason, "usage": usage}
    assert_holds(said["message"], wanted)
    assert "".join(block["text"] for block in said["message"]["content"]) == message["output"]
    assert len(message["output_ids"]) <= 3

    lines = said["stream"].split("\n")
    events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    assert (events[0]["type"], events[-1]["type"]) == ("message_start", "message_stop")
    assert "".join(event.get("delta", {}).get("text", "") for event in events) == stream["output"]

    parts = [part for item in said["response"]["output"] for part in item["content"]]
    assert "".join(part["text"] for part in parts) == response["output"]


def test_a_served_policy_records_the_calls_of_each_api():
    answers = []

    async def play(problem, policy):
        async with policy.serve() as endpoint:
            answers.append(await converse(endpoint))
        return 1.0

    settings = small("run.steps=0 log.token_ids=true")
    run = at.train(*settings, dataset=ROWS, eval_dataset=TEST_ROWS[:1], rollout=play)
    assert_recorded(answers[0], run.turns(evaluation=True))


def test_the_gateway_has_the_same_routes_and_a_journal():
    port, answers = free_port(), {}
    settings = f"env=swarm gateway.port={port} rollout.groups_per_step=1 log.token_ids=true"

    def play(problem, episode):
        answers[episode.id] = asyncio.run(converse(episode))
        episode.end(len(answers))

    async def train():
        swarm = Swarm(f"http://127.0.0.1:{port}", retries=30)
        run, _ = await at.together(
            [
                at.train_async(*small(f"{settings} run.dir=swarm run.eval_every=0")),
                asyncio.to_thread(swarm.train, play, ["greeting"], workers=1),
            ]
        )
        return run

    run = asyncio.run(asyncio.wait_for(train(), PATIENCE_SECONDS))
    played = sorted(episodes(run.turns()), key=lambda episode: episode[0]["score"])
    for said, turns in zip(answers.values(), played, strict=True):
        assert_recorded(said, turns)
    assert (run.path / "journal").is_dir()
    names = ("groups/recovered", "groups/dropped_episodes", "gateway/repeated_groups")
    assert_holds(run.metrics[-1], dict.fromkeys(names, 0))


@pytest.mark.skipif(not find_spec("llguidance"), reason="needs the extra named structured")
def test_a_reply_fits_a_schema_or_calls_the_chosen_tool():
    replies = []

    def pick(colour: Literal["red"]) -> str:
        """Picks a colour."""
        return colour

    async def play(problem, policy):
        replies.append(await policy.chat("Choose.", schema={"enum": [17]}))
        replies.append(await policy.chat("Choose.", [mine.multiply, pick], tool_choice="pick"))
        return 1.0

    settings = small("run.steps=0 rollout.max_reply_tokens=128")
    at.train(*settings, dataset=ROWS, eval_dataset=TEST_ROWS[:1], rollout=play)
    assert_holds(replies[0], {"role": "assistant", "content": "17"})
    [call] = replies[1]["tool_calls"]
    assert call["function"]["name"] == "pick"
    assert json.loads(call["function"]["arguments"]) == {"colour": "red"}
