"""No text makes one of our parsers crash or hang. Each must also accept some and refuse some."""

import json
import logging

import numpy as np
import pytest

import agent_trainer as at
from agent_trainer.chat import formats
from agent_trainer.chat.messages import parsed_json
from agent_trainer.data.conversation_rows import read_conversations
from agent_trainer.data.rows import read_dataset
from agent_trainer.errors import UserError
from agent_trainer.rollout import reply_format
from analysis.summary import summarise
from envs import maths
from envs.coding import problems as coding
from envs.sokoban import maps, read_levels
from tests.agent_trainer.gateway.test_safety import BOTH, GOOD
from tests.chat_families import FAMILIES, forecast
from tests.dumps import game, write
from tests.fuzz.mutation import fuzz
from tests.gateways import served

EVALUATION = {"episode_type": "eval", "task": "letters"}


@pytest.fixture(autouse=True)
def no_log():
    """pytest would keep every warning of a long run."""
    logging.disable(logging.WARNING)
    yield
    logging.disable(logging.NOTSET)


def test_replies():
    answers = [r"\boxed{\frac{1}{2}}", r"$2.5 \times 10^{-3}$.", "1 000", "(1, 2e-1)", r"50\%"]
    replies = [f"<think>It is so, I think.</think>\n<answer>{one}</answer>" for one in answers]
    env = maths.MathsEnv("unread")

    def check(reply, rng):
        prompt = rng.choice(["", "<think>\n", "</think>\n"])
        reply_format.thinks_too_little(reply)
        if (action := reply_format.parse_action(reply, rng.random() < 0.5, prompt)) is None:
            return None
        env.reset(options={"problem": {"id": "1", "problem": "?", "answer": rng.choice(answers)}})
        return env.step(action)[1]

    assert fuzz(check, replies, 150) == {None, 0, 1}


def test_tool_calls():
    forms = [family.chat().format for family in FAMILIES.values()]
    tools = [at.tool_schema(forecast)]

    def check(reply, rng):
        readings = [form.read(reply, rng.choice(["", "<think>"]), tools) for form in forms]
        for reading in readings:
            json.dumps(reading.message(), allow_nan=False)
        return any(reading.calls for reading in readings)

    examples = [f.thought.format("Hm.") + f.call for f in FAMILIES.values()]
    assert fuzz(check, list(dict.fromkeys(examples)), 100) == {True, False}


def test_a_reply_reads_the_same_wherever_it_is_cut_for_the_parser(monkeypatch):
    tools = [at.tool_schema(forecast)]
    for family in FAMILIES.values():
        form, reply = family.chat().format, family.thought.format("Hm.") + family.call
        for text in (reply, reply + family.call, reply[:-3], family.saying("Rain.")):
            readings = []
            for piece in (10_000, 1, 2, 3, 7, 19):
                monkeypatch.setattr(formats, "_PIECE", piece)
                readings.append(form.read(text, "", tools))
            assert readings[1:] == readings[:1] * 5, text


def test_maps(tmp_path):
    rows = game()
    board = rows[0]["info"]["board"]

    def check(reply, rng):
        assert 0 <= maps.agreement(reply, board, [(1, 1), (2, 2)]) <= 1
        maps.spoil(reply, (6, 6), [(1, 1)], rng.random() < 0.5, np.random.default_rng(0))
        return summarise(1, write(tmp_path, [rows[-1] | {"output": reply}]))["map_pct"]

    assert fuzz(check, [row["output"] for row in rows], 300) == {0, 100}


def loads(read, path, text, rng):
    encoding = rng.choice(["utf-8"] * 6 + ["utf-8-sig", "utf-16", "cp1252"])
    path.write_bytes(text.encode(encoding, "replace"))
    try:
        return bool(read(str(path)))
    except (ValueError, UserError) as error:
        assert path.name in str(error) or "holds no rows" in str(error) or "env.data" in str(error)
        return False


def test_levels(tmp_path):
    examples = [
        "; 1\nTitle: One\n #####\n##@ .#\n# $* #\n######\n\n####\n#+$#\n#  #\n####\n",
        "7#|#@-$-.#|2(#5-#|)7#\n",
        '<?xml version="1.0"?><SokobanLevels><Level><L>#####</L>\n<L>#@$.#</L><L>#####</L></Level>'
        "</SokobanLevels>",
    ]
    assert fuzz(lambda *a: loads(read_levels, tmp_path / "l", *a), examples, 500) == {True, False}


def test_tables(tmp_path):
    call = {"name": "f", "arguments": {"a": 1}}
    talk = [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "reasoning": "So.", "weight": 1, "tool_calls": [{"function": call}]},
    ]
    shared = [
        {"from": "human", "value": "Hi"},
        {"from": "function_call", "value": json.dumps(call)},
    ]
    rows = [
        {"prompt": talk[:1], "reward_model": {"ground_truth": "12"}, "completion": "3"},
        {"problem": "One?", "solution": r"So $\boxed{1}$.", "test": "def test_a(): pass"},
        {"prompt": "def f():\n 'One.'", "test": "def check(c): pass", "entry_point": "f"},
        {"question": "Echo.", "test": "{'stdin': ['1'], 'stdout': ['1']}", "answer": 1.5},
        {"messages": talk, "tools": [{"name": "f"}], "system": "Help."},
        {"conversations": shared, "tools": json.dumps([{"name": "f"}])},
        {"instruction": "Add.", "input": 1, "output": "2", "history": [["a", "b"]]},
    ]
    examples = [*map(json.dumps, rows), json.dumps(rows[:1], indent=1)]
    examples += ['Title\nprompt,answer,completion\n"One, two?",12,3\n', "Prompt;Answer\r\nA;5e-05"]
    readers = [
        lambda data: maths.problems.read_problems(data, None, "train"),
        lambda data: coding.read_problems(data, None, "train"),
        lambda data: read_dataset(data, "env.data", None, "train", True),
        read_conversations.__wrapped__,
    ]

    def check(text, rng):
        path = tmp_path / ("t.jsonl" if text.startswith(("{", "[")) else "t.csv")
        return any([loads(read, path, text, rng) for read in readers])  # noqa: C419

    assert fuzz(check, examples, 500) == {True, False}


def test_the_gateways_bodies(tmp_path):
    roomy = ("rollout.groups_per_step=999", "gateway.collection=all_clients_agree_sync_weight")
    with served(tmp_path, *BOTH, *roomy, "gateway.episode_timeout_seconds=1") as gate:
        bodies = {route: json.dumps(body) for route, body in GOOD.items()}

        def check(text, rng):
            keys = parsed if isinstance(parsed := parsed_json(text), dict) else {}
            route = max(GOOD, key=lambda one: (len(GOOD[one].keys() & keys), rng.random()))
            if route == "end_episode" and (claim := gate.try_claim(**EVALUATION))["success"]:
                gate.say(claim, max_tokens=1)
                text = text.replace("{", f'{{"episode_uuid": "{claim["episode_uuid"]}", ', 1)
            answer = gate.http.post(f"/{route.strip()}", content=text.encode())
            assert answer.status_code < 500
            return answer.is_success

        assert fuzz(check, list(bodies.values()), 300) == {True, False}
        assert gate.healthy()


@pytest.mark.parametrize(
    ("name", "tag"), [("Qwen3.5", "</parameter>"), ("GLM-4.7", "</arg_value>")]
)
def test_an_argument_that_is_never_closed_makes_its_call_malformed(name, tag):
    family = FAMILIES[name]
    reply = "".join(family.call.rsplit(tag, 1))
    reading = family.chat().format.read(reply, "", [at.tool_schema(forecast)])
    assert reading.has_malformed_call and not reading.calls
