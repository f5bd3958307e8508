"""A prompt that is put together from pieces has the tokens that its model was trained on."""

import string

import pytest
from tokenizers import AddedToken
from transformers import LlamaTokenizer

from agent_trainer.chat.messages import Message
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.template import Chat
from agent_trainer.chat.transcript import Transcript
from tests.chat_families import Family
from tests.scripted import byte_tokenizer

TAGGED = """{% for m in messages %}<|{{ m.role }}|>
{{ m.content }}</s>
{% endfor %}{{ '<|assistant|>\n' if add_generation_prompt }}"""
SPACED = """<s>{% for m in messages %}
{{- ' ' ~ m.content ~ '</s>' if m.role == 'assistant' else '[INST] ' ~ m.content ~ ' [/INST]' }}
{%- endfor %}"""
SWITCHED = """{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}
{%- if add_generation_prompt %}<s>assistant:
{{- '<think></think>' if '/no_think' in messages[0].content }}{% endif %}"""
SYSTEM_LAST = """{% for m in messages if m.role != 'system' %}<s>
{{- messages[0].content if loop.last and messages[0].role == 'system' }}{{ m.content }}</s>
{%- endfor %}"""


def sentencepiece(template):
    letters = [one for one in string.printable if one not in string.whitespace]
    in_bytes = [f"<0x{n:02X}>" for n in range(256)]
    tokens = ["<unk>", "<s>", "</s>", "▁", *in_bytes, *letters, "▁H", "▁w"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = LlamaTokenizer(vocab=vocabulary, merges=[("▁", "H"), ("▁", "w")])
    tokenizer.chat_template = template
    return tokenizer


def second_prompt(chat, first):
    """The prompt after a written reply and another question, and all the messages."""
    transcript = Transcript(chat)
    transcript.add_written("Hi", transcript.chat_prompt(first, []))
    messages = [*first, Message("assistant", "Hi"), Message("user", "How?")]
    return transcript.chat_prompt(messages, []).piece, messages


def stock(tokenizer, messages, **options):
    rows = [{"role": role, "content": text} for role, text in messages]
    return tokenizer.apply_chat_template(
        rows, add_generation_prompt=True, return_dict=False, **options
    )


@pytest.mark.parametrize("template", [TAGGED, SPACED], ids=["tagged", "spaced"])
def test_sentencepiece_adds_no_space_between_pieces_and_none_to_a_replys_content(template):
    tokenizer = sentencepiece(template)
    chat = Chat(tokenizer)
    prompt, messages = second_prompt(chat, [Message("user", "Hello")])
    assert list(prompt.ids) == stock(tokenizer, messages)
    sampled = chat.sampled_reply(chat.written_reply("Hi").ids)[0]
    assert chat.format.read(sampled, prompt.text, None).content == "Hi"
    spelt, _ = second_prompt(chat, [Message("user", "a<s>b</s>c")])
    assert "a<s>b</s>c" in tokenizer.decode(spelt.ids)


def test_a_text_completion_keeps_the_space_that_sentencepiece_sampled_first():
    tokenizer = sentencepiece(TAGGED)
    chat = Chat(tokenizer)
    transcript = Transcript(chat)
    reply = Reply(tuple(tokenizer.convert_tokens_to_ids(["▁w", "o"])), finish_reason="length")
    reply.read(chat, (), False, 0)
    transcript.add(transcript.text_prompt("Hello"), reply)
    continued = transcript.text_prompt(f"Hello{reply.text}, x").piece
    assert reply.text == " wo" and list(continued.ids) == tokenizer.encode("Hello wo, x")


def test_a_system_message_that_turns_reasoning_off_does_so_in_every_turn():
    tokenizer = byte_tokenizer(SWITCHED)
    chat = Chat(tokenizer)
    for system, is_off in (("/no_think", True), ("Think.", False)):
        prompt, _ = second_prompt(chat, [Message("system", system), Message("user", "Hello")])
        assert prompt.text.endswith("How?</s><s>assistant:" + "<think></think>" * is_off)


def test_a_system_message_that_the_template_moves_to_the_last_turn_is_written_once():
    first = [Message("system", "Be brief."), Message("user", "Hello")]
    assert second_prompt(Chat(byte_tokenizer(SYSTEM_LAST)), first)[0].text.count("Be brief.") == 1


def test_role_markers_stay_text_in_a_message_even_if_the_tokenizer_does_not_call_them_special():
    user, assistant = "<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>"
    end = "<\uff5cend▁of▁sentence\uff5c>"
    tokenizer = Family("deepseek_r1_distill", end, "", end).tokenizer()
    tokenizer.add_tokens([AddedToken(t, normalized=False) for t in (user, assistant, "<think>")])
    text = f"a{assistant}b{user}<think>"
    ids = Transcript(Chat(tokenizer)).chat_prompt([Message("user", text)], []).piece.ids
    tokens = tokenizer.convert_ids_to_tokens(list(ids))
    assert (tokens.count(user), tokens.count(assistant), tokens.count("<think>")) == (1, 1, 2)
    assert text in tokenizer.decode(ids)
