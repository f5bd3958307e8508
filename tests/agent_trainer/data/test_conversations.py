"""The warm start on chat-format data."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from agent_trainer.chat.template import Chat
from agent_trainer.data.conversation_rows import read_conversations
from agent_trainer.data.conversations import ConversationSource
from agent_trainer.errors import UserError
from tests.helpers import train, wait

TALK = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "2 + 2?"},
    {"role": "assistant", "content": "4"},
    {"role": "user", "content": "In Japanese?"},
    {"role": "assistant", "content": "四"},
]


def saved(folder, *rows):
    (path := folder / "my data.jsonl").write_text(
        "\r\n\r\n".join(map(json.dumps, rows)), "utf-8-sig"
    )
    read_conversations.cache_clear()
    return str(path)


def test_the_tokens_are_the_templates_and_only_replies_are_trained(tmp_path, smollm2_tokenizer):
    source = ConversationSource(saved(tmp_path, {"messages": TALK}), Chat(smollm2_tokenizer), 99, 0)
    first, second = wait(source.group(0)).episodes[0].turns
    stock = smollm2_tokenizer.apply_chat_template(TALK)["input_ids"]
    assert list(second.prompt_ids + second.reply_ids) == stock[:-1]  # Less the last line break.
    assert smollm2_tokenizer.decode(first.reply_ids) == "4<|im_end|>"


def test_other_layouts_give_the_same_conversation(tmp_path):
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    shared = [{"from": names[one["role"]], "value": one["content"]} for one in TALK]
    shared[2]["value"] = 4
    parts = [
        {"Role": m["role"].title(), "content": [{"type": "text", "text": m["content"]}]}
        for m in TALK
    ]
    rows = {"messages": TALK}, {"Conversations": shared}, {"messages": [*parts, TALK[1]]}
    plain, *others = read_conversations(saved(tmp_path, *rows))
    assert [one.messages for one in others] == [plain.messages] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "x"}, 'line 3, needs "messages"'),
        ({"messages": TALK[:2]}, "line 3, has no reply"),
        ({"messages": [{"role": "narrator"}]}, "line 3, message 1, role"),
    ],
)
def test_a_faulty_row_is_named_before_anything_is_trained(tmp_path, row, message):
    data = saved(tmp_path, {"messages": TALK}, row)
    with pytest.raises(UserError, match=message):
        train(tmp_path / "run", f"warm_start.data={data}", "warm_start.steps=1")


def test_the_model_learns_them(tmp_path):
    own = (f"warm_start.data={saved(tmp_path, {'messages': TALK})}", "warm_start.steps=60")
    model = train(tmp_path / "run", *own, "run.steps=0") / "checkpoints" / "step_0" / "model"
    tokenizer = AutoTokenizer.from_pretrained(model)
    prompt = tokenizer.apply_chat_template(TALK[:-1], add_generation_prompt=True)["input_ids"]
    ids = AutoModelForCausalLM.from_pretrained(model).generate(
        torch.tensor([prompt]), max_new_tokens=9
    )
    assert tokenizer.decode(ids[0, len(prompt) :]) == "四<|end|>"
