"""Each family's replies are read, continued and written as its own template has them."""

import functools
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agent_trainer as at
from agent_trainer.chat.template import Chat
from agent_trainer.config.python_call import command_of
from agent_trainer.data.conversations import ConversationSource
from agent_trainer.rollout.branch import Past
from agent_trainer.rollout.model_policy import ModelPolicy
from agent_trainer.sampler.interface import Completion
from tests.chat_families import ARGUMENTS, FAMILIES, forecast, sampled
from tests.helpers import ROWS, SMALL_BASE, small_config, wait, write_rows
from tests.scripted import play

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
CALL = {"id": "call00000", "function": {"name": "forecast", "arguments": ARGUMENTS}}
ROOMY = ["rollout.max_reply_tokens=400", "rollout.max_context_tokens=8192", "rollout.max_turns=9"]
# The other templates know no tools, so the system prompt asks those models for JSON.
WITH_TOOLS = [n for n in FAMILIES if n not in ("SmolLM2", "Llama 3", "Gemma 3", "Mistral v0.2")]

every_family = pytest.mark.parametrize("name", FAMILIES)
limits = functools.cache(lambda: small_config(*ROOMY).rollout)
opened = functools.cache(lambda name: (FAMILIES[name].tokenizer(), FAMILIES[name].chat()))


def policy_of(name, *replies, chat=None):
    """Its model would go on after each reply, so only the right stop token ends one there."""
    tokenizer, left = opened(name)[0], iter(replies)

    async def generate(request):
        ids = sampled(tokenizer, next(left))
        end = next((n + 1 for n, token in enumerate(ids) if token in request.stop_ids), None)
        ids = ids[:end]
        return Completion(ids, None, (0,) * len(ids), "stop" if end else "length")

    return ModelPolicy(limits(), 0, chat or opened(name)[1], SimpleNamespace(generate=generate))


def reply_to(name, text, tools=(forecast,)):
    policy = policy_of(name, text)
    return wait(policy.chat(ASKED, tools)), policy.turns[0]


def calls_of(reply):
    calls = (call["function"] for call in reply.get("tool_calls", ()))
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


def added_by(first, second):
    """The second prompt must start with the first one and the very ids that were sampled."""
    said = first.prompt_ids + first.reply_ids
    assert second.prompt_ids[: len(said)] == said
    return second.prompt_ids[len(said) :]


def stock(name, messages, tools=(forecast,), **options):
    tools = list(map(at.tool_schema, tools)) or None
    return opened(name)[0].apply_chat_template(
        messages, tools, tokenize=False, **FAMILIES[name].args, **options
    )


def thinking(name, thought):
    """As `content` has it. A `<think>` that the prompt wrote is not repeated."""
    return f"{'' if FAMILIES[name].must_think else '<think>'}{thought}</think>"


@every_family
@pytest.mark.parametrize("tools", [(), (forecast,)])
def test_a_plain_reply_ends_at_its_stop_token_and_has_its_reasoning_in_think_tags(name, tools):
    text = FAMILIES[name].saying("It rains.")
    reply, turn = reply_to(name, text + "and on", tools)
    assert reply == {"role": "assistant", "content": thinking(name, "Hm.") + "It rains."}
    assert (opened(name)[1].decode(turn.reply_ids), turn.output) == (text, reply["content"])
    assert turn.finish_reason == "stop" and turn.action is not None


@every_family
def test_a_call_is_read_with_the_types_of_its_schema(name):
    text = FAMILIES[name].calling()
    reply, turn = reply_to(name, text + "and on")
    assert (calls_of(reply), reply["content"]) == ([("forecast", ARGUMENTS)], thinking(name, "Hm."))
    assert opened(name)[1].decode(turn.reply_ids) == text


@every_family
def test_a_call_inside_reasoning_is_no_call(name):
    family = FAMILIES[name]
    reply, turn = reply_to(name, family.saying("No need.", thought=family.call))
    assert reply == {"role": "assistant", "content": thinking(name, family.call) + "No need."}
    assert turn.action is not None
    unfinished = family.thought.partition("{}")[0] + family.call
    reply, _ = reply_to(name, unfinished)
    assert not calls_of(reply) and "</think>" not in reply["content"]
    assert calls_of(reply_to(name, family.calling(family.call))[0]) == [("forecast", ARGUMENTS)]


@every_family
def test_a_call_that_is_cut_off_is_malformed_and_stays_text(name):
    family = FAMILIES[name]
    part = family.call[: family.call.index("days")]
    reply, turn = reply_to(name, family.thought.format("Hm.") + part)
    assert not calls_of(reply) and "forecast" in reply["content"] and turn.action is None


@every_family
def test_each_turn_continues_on_the_sampled_ids(name):
    family = FAMILIES[name]
    replies = [family.calling("hello"), family.saying("hello"), family.saying("Bye.")]
    policy, messages = policy_of(name, *replies), list(ASKED)
    for role, text in (("tool", "Rain."), ("user", "Thanks."), ("user", "")):
        messages += [wait(policy.chat(messages, [forecast])), {"role": role, "content": text}]
    first, second, third = policy.turns
    decode = opened(name)[1].decode
    assert "Rain." in decode(added_by(first, second))
    assert "Thanks." in decode(added_by(second, third))


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_the_tools_and_a_result_are_written_as_the_template_writes_them(name):
    family = FAMILIES[name]
    policy = policy_of(name, family.calling(), family.saying("So."))
    result = {"role": "tool", "tool_call_id": CALL["id"], "content": "Rain."}
    wait(policy.chat([*ASKED, wait(policy.chat(ASKED, [forecast])), result], [forecast]))
    first, second = policy.turns
    assert first.prompt == stock(name, ASKED, add_generation_prompt=True)
    called = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    expected = stock(name, [*ASKED, called, result], add_generation_prompt=True)
    assert second.prompt.rpartition(family.call)[1:] == expected.rpartition(family.call)[1:]


@pytest.mark.parametrize(
    ("name", "text", "follows"),
    [
        (
            "gpt-oss",
            "<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>{}<|call|>",
            "<|start|>functions.forecast to=assistant",
        ),
        (
            "Llama 3.1",
            '<|python_tag|>{"type": "function", "name": "forecast", "parameters": {}}<|eom_id|>',
            "<|start_header_id|>ipython",
        ),
        ("GLM-4.5", "<tool_call>forecast\n</tool_call><|observation|>", "\n<tool_response>"),
        ("Mistral Medium 3.5", "[TOOL_CALLS]forecast[CALL_ID]a1b2c3d4e[ARGS]{}</s>", "[TOOL_RES"),
        (
            "Mistral v0.3",
            '[TOOL_CALLS][{"name": "forecast", "arguments": {}, "id": "a1b2c3d4e"}]</s>',
            "[TOOL_RESULTS] Rain. for a1b2c3d4e",
        ),
        (
            "Mistral v0.3",
            '[TOOL_CALLS][{"name": "forecast", "arguments": {}, "id": "short"}]</s>',
            "[TOOL_RESULTS] Rain. for call00000",
        ),
    ],
)
def test_models_also_write_calls_in_ways_that_their_templates_do_not(name, text, follows):
    tokenizer = opened(name)[0]
    published_end = sampled(tokenizer, text)[-1:]
    policy = policy_of(name, text, "So.", chat=Chat(tokenizer, end_ids=published_end))
    reply = wait(policy.chat(ASKED, [forecast]))
    wait(policy.chat([*ASKED, reply, {"role": "tool", "content": "Rain."}], [forecast]))
    assert (reply["content"], calls_of(reply)) == ("", [("forecast", {})])
    assert tokenizer.decode(added_by(*policy.turns)).startswith(follows)


def test_the_last_reply_of_gpt_oss_is_not_closed_twice_and_a_cut_off_one_is_closed():
    for end, follows in (("<|return|>", "<|start|>user"), ("", "<|end|><|start|>user")):
        policy = policy_of("gpt-oss", f"<|channel|>final<|message|>Hi{end}", "So.")
        wait(policy.chat([*ASKED, wait(policy.chat(ASKED)), ASKED[1]]))
        assert opened("gpt-oss")[1].decode(added_by(*policy.turns)).startswith(follows)


@pytest.mark.parametrize("name", ["Qwen3.5", "GLM-4.7", "Gemma 4", "Mistral Medium 3.5"])
def test_several_calls_get_their_results_in_their_own_order(name):
    family = FAMILIES[name]
    both = replace(family, call=family.call + family.call.replace("forecast", "other"))
    policy = policy_of(name, both.calling(), "So.")
    reply = wait(policy.chat(ASKED, [forecast]))
    assert [called for called, _ in calls_of(reply)] == ["forecast", "other"]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": text}
        for call, text in zip(reply["tool_calls"], ["FIRST", "SECOND"], strict=True)
    ]
    wait(policy.chat([*ASKED, reply, *reversed(results)], [forecast]))
    added = opened(name)[1].decode(added_by(*policy.turns))
    assert added.index("FIRST") < added.index("SECOND")
    assert name != "Gemma 4" or 'response:other{value:<|"|>SECOND' in added


def test_gemma_goes_on_thinking_after_a_result():
    family = FAMILIES["Gemma 4"]
    policy = policy_of("Gemma 4", family.calling(), f"{family.call}<channel|>Rain.<turn|>")
    messages = [*ASKED, wait(policy.chat(ASKED, [forecast])), {"role": "tool", "content": "Wet."}]
    reply = wait(policy.chat(messages, [forecast]))
    assert reply == {"role": "assistant", "content": f"<think>{family.call}</think>Rain."}


def test_code_in_an_argument_keeps_its_indentation_and_json_answers_are_no_calls():
    code, family = "  if a < b:\n    print('</think>')\n", FAMILIES["Qwen3.5"]
    reply, _ = reply_to("Qwen3.5", family.calling().replace("12", code))
    assert calls_of(reply) == [("forecast", ARGUMENTS | {"city": code})]
    reply, turn = reply_to("Llama 3.1", '{"name": "Bergen", "rain": true}<|eot_id|>')
    assert not calls_of(reply) and turn.action is not None


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_markers_in_a_result_stay_text_and_one_that_answers_no_call_is_kept(name):
    family, (tokenizer, _) = FAMILIES[name], opened(name)
    called = {"role": "assistant", "tool_calls": [CALL]}

    def markers(text, reply):
        messages = [*ASKED, reply, {"role": "tool", "content": text}]
        ids = policy_of(name).prompt_ids(messages, [forecast])
        assert text in tokenizer.decode(ids).replace('\\"', '"')
        return [token for token in ids if token in tokenizer.added_tokens_decoder]

    for reply in (called, {"role": "assistant", "content": "Hi."}):
        assert markers(family.special, reply) == markers("Rain.", reply)


@every_family
def test_no_reply_raises_and_a_growing_one_never_takes_back_text(name):
    family, (_, chat) = FAMILIES[name], opened(name)
    prompt = reply_to(name, "x")[1].prompt
    parts = [family.call, *family.call.partition("12"), *family.thought.split("{}")]
    parts += [*family.special.split(), "<think>", "</think>", "NaN", "\\ud800", "[" * 2000, " "]

    @given(st.lists(st.sampled_from(parts), max_size=6).map("".join), st.integers(0, 150))
    def check(text, cut):
        json.dumps(chat.format.read(text, prompt, [at.tool_schema(forecast)]).message())
        so_far = chat.format.content(text[:cut], prompt, ended=False)
        assert chat.format.content(text, prompt).startswith(so_far)

    check()


@every_family
def test_the_dataset_rollout_runs_the_tool_and_rewards_the_last_reply(name):
    family, (tokenizer, _) = FAMILIES[name], opened(name)
    seen = []

    async def reward(completions):
        seen.extend(completions)
        return [1]

    arguments = {"dataset": ROWS, "tools": [forecast], "rewards": reward}
    alone = [*SMALL_BASE, *ROOMY, "algo=ppo", "rollout.episodes_per_group=1"]
    replies = [
        sampled(tokenizer, text)
        for text in (family.calling("hello"), family.after_result().saying("Wet"))
    ]
    config = command_of("train", alone, arguments).config()
    [episode] = play(config, replies, chat=opened(name)[1])[0].episodes
    assert "Rain in 12 for 4 days" in tokenizer.decode(added_by(*episode.turns))
    assert seen == [thinking(name, "Hm.") + "Wet"]


def played(name, *replies):
    tokenizer, chat = opened(name)
    config = small_config(*ROOMY, "rollout.max_turns=2", "rollout.history_turns=null")
    replies = [sampled(tokenizer, text) for text in replies]
    return play(config, replies, chat=chat)[0].episodes[0].turns


@every_family
def test_an_environment_gets_the_answer_that_follows_the_reasoning(name):
    family = FAMILIES[name]
    turns = played(name, family.saying("<answer>Up</answer>", "hello <answer>Down</answer>"))
    assert turns[0].sent_action == "Up" and added_by(*turns)
    unfinished = family.thought.partition("{}")[0] + "<answer>Up</answer>"
    assert played(name, unfinished)[0].sent_action is None


@every_family
def test_a_bare_answer_is_valid_only_if_the_template_has_turned_thinking_off(name):
    turn = played(name, FAMILIES[name].saying("<answer>Up</answer>", thought=None))[0]
    assert turn.sent_action == ("Up" if name.endswith("not thinking") else None)


def taught(tmp_path, name, *messages):
    row = {"messages": [*ASKED, *messages], "tools": [at.tool_schema(forecast)]}
    source = ConversationSource(
        str(write_rows(tmp_path / "talk.jsonl", [row])), opened(name)[1], 8192, 0
    )
    return wait(source.group(0)).episodes[0].turns


@every_family
def test_the_warm_start_teaches_the_models_own_syntax(tmp_path, name):
    family, decode = FAMILIES[name], opened(name)[1].decode
    first, second = taught(
        tmp_path,
        name,
        {"role": "assistant", "content": "<think>Hm.</think>", "tool_calls": [CALL]},
        {"role": "tool", "content": "Rain."},
        {"role": "assistant", "content": "\n<think>So.</think>Wet."},
    )
    assert decode(first.reply_ids).replace("\n", "") == family.calling().replace("\n", "")
    assert calls_of(reply_to(name, decode(first.reply_ids))[0]) == [("forecast", ARGUMENTS)]
    assert "Rain." in decode(added_by(first, second))
    assert decode(second.reply_ids) == family.after_result().saying("Wet.", "So.")


@every_family
def test_a_taught_call_without_reasoning_is_not_left_inside_a_block(tmp_path, name):
    [turn] = taught(tmp_path, name, {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]})
    reply, _ = reply_to(name, opened(name)[1].decode(turn.reply_ids))
    assert calls_of(reply) == [("forecast", ARGUMENTS)]
    assert "Wait." in reply["content"] or name.startswith("Llama 3.")  # Its calls stand alone.


@pytest.mark.parametrize(
    ("calls", "fix"),
    [
        ([CALL, CALL], "give each call a message of its own"),
        ([{"function": {"name": "forecast", "arguments": "oops"}}], "give them as a JSON object"),
    ],
)
def test_a_call_that_the_template_cannot_write_is_an_error(tmp_path, calls, fix):
    with pytest.raises(at.UserError, match=f"line 1.*{fix}"):
        taught(tmp_path, "gpt-oss", {"role": "assistant", "tool_calls": calls})


def test_the_tokenizer_of_smollm2_is_told_about_json_calls(smollm2_tokenizer):
    chat = Chat(smollm2_tokenizer)
    assert not chat.format.lists_tools and chat.decode(chat.stop_ids) == "<|im_end|>"


@every_family
@pytest.mark.parametrize("keeps_ids", [True, False])
def test_a_branch_repeats_a_call_from_its_ids_or_from_its_text(name, keeps_ids):
    async def converse(policy):
        call = await policy.chat(ASKED, [forecast])
        await policy.chat([*ASKED, call, {"role": "tool", "content": "Rain."}], [forecast])
        return call, policy.turns

    family = FAMILIES[name]
    answer = family.after_result().saying("It rains.")
    call, turns = wait(converse(policy_of(name, family.calling(), answer)))
    recorded = turns if keeps_ids else [replace(t, prompt_ids=(), reply_ids=()) for t in turns]
    policy = policy_of(name, answer)
    policy._past = Past(at.Branch(at.Episode("e", "p", tuple(recorded), "terminated"), 1), 0)
    again, repeated = wait(converse(policy))
    assert calls_of(again) == calls_of(call) and again["content"] == call["content"]
    assert repeated[1].prompt == turns[1].prompt and (repeated == turns or not keeps_ids)
