"""Supervised data as people have it: every field is used, or named in a warning."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from agent_trainer.data.conversation_rows import read_conversations
from agent_trainer.data.conversations import ConversationSource
from agent_trainer.data.rows import read_dataset
from agent_trainer.errors import UserError
from tests.chat_families import FAMILIES
from tests.helpers import wait, write_rows

LAMP = {"name": "lamp", "description": "Lights a room.", "parameters": {"type": "object"}}
CALL = {"name": "lamp", "arguments": {"room": "x"}}
ASKED = {"role": "user", "content": "Light, please."}


def calling(call):
    return {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]}


def said(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def shared(*pairs):
    return [{"from": role, "value": value} for role, value in pairs]


def read(folder, *rows):
    read_conversations.cache_clear()
    return read_conversations(str(write_rows(folder / "talk.jsonl", rows)))


def test_tool_turns_are_the_same_in_every_layout(tmp_path, caplog):
    system, result, done = said(("system", "Help."), ("tool", '{"on": true}'), ("assistant", "On."))
    openai = {
        "messages": [system, ASKED, calling(CALL), result, done],
        "tools": [{"type": "function", "function": LAMP}],
    }
    share_gpt = {
        "conversations": shared(
            ("human", "Light, please."),
            ("function_call", json.dumps(CALL)),
            ("observation", '{"on": true}'),
            ("gpt", "On."),
        ),
        "system": "Help.",
        "tools": json.dumps([LAMP]),
    }
    called = {"role": "assistant", "function_call": CALL | {"arguments": '{"room":"x"}'}}
    answered = {"role": "function", "name": "lamp", "content": {"on": True}}
    older = {"messages": [system, ASKED, called, answered, done], "functions": [LAMP]}
    as_text = {name: json.dumps(value) for name, value in openai.items()}
    first, *others = read(tmp_path, openai, share_gpt, older, as_text)
    assert '"arguments": {"room": "x"}' in first.messages[2].text and not caplog.messages
    assert [(one.messages, one.tools) for one in others] == [(first.messages, openai["tools"])] * 3


def test_text_and_a_call_in_two_turns_are_one_reply(tmp_path):
    turns = shared(("human", "Light, please."), ("gpt", "Wait."), ("function_call", [CALL, CALL]))
    [one] = read(tmp_path, {"conversations": turns})
    assert [text.count("<tool_call>") for _, text in one.messages] == [0, 2]
    assert one.messages[1].text.startswith("Wait.")


def test_alpaca_and_prompts_with_completions_load(tmp_path):
    talk = said(
        ("user", "Hi"), ("assistant", "Hello"), ("user", "Add.\n\n1, 2"), ("assistant", "3")
    )
    alpaca = {"instruction": "Add.", "input": "1, 2", "output": 3, "history": [["Hi", "Hello"]]}
    plain, *others = read(
        tmp_path, {"messages": talk}, alpaca, {"prompt": talk[:3], "completion": "3"}
    )
    assert [one.messages for one in others] == [plain.messages] * 2
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Instruction", "Input", "Output"], ["Hi", "", "Hello"]])
    assert read_conversations(str(tmp_path / "a.csv"))[0].messages == plain.messages[:2]


def test_fields_that_are_not_used_are_named_once(tmp_path, caplog):
    talk = [ASKED | {"name": "Ann"}, {"role": "assistant", "content": "On.", "refusal": None}]
    read(tmp_path, *[{"messages": talk, "source": "web", "system": "Help.", "note": ""}] * 2)
    [warning] = caplog.messages
    assert warning.endswith("has fields that are not read: a message's name, source")


def test_arrows_padding_is_no_data_and_a_null_in_json_is(tmp_path):
    fan = {"name": "fan", "arguments": {"speed": 2}}
    talks = [[ASKED, calling(call)] for call in (CALL, fan)]
    for column in ("messages", "prompt"):
        table = pyarrow.Table.from_pylist([{column: talk} for talk in talks])
        pyarrow.parquet.write_table(table, tmp_path / f"{column}.parquet")
    padded = read_conversations(str(tmp_path / "messages.parquet"))
    clean = read(tmp_path, *({"messages": talk} for talk in talks))
    assert [one.messages for one in padded] == [one.messages for one in clean]
    rows = read_dataset(str(tmp_path / "prompt.parquet"), "env.data", None, "train", True)
    assert [row["prompt"][1]["tool_calls"][0]["function"] for row in rows] == [CALL, fan]
    [one] = read(tmp_path, {"messages": [ASKED, calling(fan | {"arguments": {"speed": None}})]})
    assert '{"speed": null}' in one.messages[1].text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [ASKED, calling(CALL)], "tools": "lamp(room)"}, r"'lamp\(room\)' as tools"),
        ({"conversations": shared(("human", "Hi"), ("function_call", "lamp"))}, "as a tool call"),
        ({"messages": [ASKED, calling(CALL) | {"weight": 0.5}]}, "weight 0.5"),
        ({"messages": [ASKED, calling(CALL) | {"weight": 0}]}, "has no reply"),
        ({"messages": [ASKED, calling(CALL) | {"reasoning": [1]}]}, "reasoning is not text"),
        ({"instruction": None, "output": "Hello"}, 'no "instruction"'),
        ({"instruction": "Hi", "output": "Hello", "history": ["Hi"]}, "history"),
    ],
)
def test_a_field_that_cannot_be_read_is_an_error_with_its_line(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1, .*{message}"):
        read(tmp_path, row)


def turns_of(folder, chat, messages):
    read(folder, {"messages": messages})
    source = ConversationSource(str(folder / "talk.jsonl"), chat, 8192, 0)
    return wait(source.group(0)).episodes[0].turns


@pytest.mark.parametrize(
    "name", ["Qwen3", "Qwen3 Thinking", "Qwen3.5", "GLM-4.7", "gpt-oss", "invented"]
)
def test_reasoning_is_trained_as_the_template_writes_it(tmp_path, name):
    family, reply = FAMILIES[name], {"role": "assistant", "content": "On."}
    chat = family.chat()
    [turn] = turns_of(tmp_path, chat, [ASKED, reply | {"reasoning_content": "It is dark."}])
    thought = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "It is dark.")
    stock = family.tokenizer().apply_chat_template(
        [ASKED, reply | thought], tokenize=False, **family.args
    )
    trained = chat.decode(turn.prompt_ids + turn.reply_ids)
    assert trained.removesuffix(family.end) == stock.rstrip().removesuffix(family.end)


@pytest.mark.parametrize("name", FAMILIES)
def test_reasoning_is_trained_or_named_in_a_warning(tmp_path, caplog, name):
    reply = {"role": "assistant", "content": "On.", "reasoning_content": "It is dark."}
    chat = FAMILIES[name].chat()
    [turn] = turns_of(tmp_path, chat, [ASKED, reply])
    assert ("It is dark." in chat.decode(turn.reply_ids)) != ("is not trained" in caplog.text)


def test_a_reply_of_weight_zero_is_only_context(tmp_path):
    talk = said(("user", "Hi"), ("assistant", "Go away."), ("user", "Hi"), ("assistant", "Hello"))
    talk[1]["weight"] = 0
    [turn] = turns_of(tmp_path, FAMILIES["Qwen2.5"].chat(), talk)
    assert turn.output == "Hello" and "Go away." in turn.prompt
