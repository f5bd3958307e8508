"""A tool is offered with the arguments that it takes, and gets the values that the model meant."""

import functools
import json

import pytest

import agent_trainer as at
from agent_trainer.chat.constraints import Constraint
from agent_trainer.chat.messages import Function
from agent_trainer.model.grammar import Matcher
from agent_trainer.rollout.adapters.tools import FunctionTool
from tests.chat_families import FAMILIES, forecast

DEFINITIONS = {
    "Unit": {"type": "string", "enum": ["celsius"]},
    "Point": {"type": "object", "properties": {"x": {"type": "integer"}}},
    "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "integer"}]},
}

chat_of = functools.cache(lambda name: FAMILIES[name].chat())


def tool_with(argument):
    parameters = {"properties": {"u": argument}, "required": ["u"], "$defs": DEFINITIONS}
    return {"type": "function", "function": {"name": "f", "parameters": parameters}}


def written(chat, value):
    return chat.written_reply("", [Function(name="f", arguments=json.dumps({"u": value}))]).ids


def allows(grammar, ids):
    matcher = Matcher(grammar)
    for token in ids:
        if token not in matcher.allowed_ids():
            return False
        matcher.consume(token)
    return True


@pytest.mark.parametrize("name", ["Qwen3-Coder", "GLM-4.5"])
@pytest.mark.parametrize(
    ("argument", "right", "wrong"),
    [
        ({"type": ["string", "null"]}, "celsius", None),
        ({"$ref": "#/$defs/Unit"}, "celsius", '"celsius"'),
        ({"enum": ["celsius", 2]}, "celsius", "kelvin"),
        ({"enum": ["celsius", 2]}, 2, 3),
        ({"anyOf": [{"$ref": "#/$defs/Point"}, {"type": "null"}]}, {"x": 1}, {"x": "one"}),
        ({"$ref": "#/$defs/Loop"}, 7, "seven"),
    ],
)
def test_a_forced_call_can_give_a_value_that_is_then_read_as_itself(name, argument, right, wrong):
    chat, tool = chat_of(name), tool_with(argument)
    ids = written(chat, right)
    [call] = chat.format.read(chat.decode(ids[:-1]), "", [tool]).calls
    assert json.loads(call.arguments) == {"u": right}
    if "Loop" not in str(argument):  # The grammar's compiler refuses a schema that is its own part.
        grammar = Constraint.of(None, [tool], "required").grammar(chat, "")
        assert allows(grammar, ids)
        assert wrong is None or not allows(grammar, written(chat, wrong))


@pytest.mark.parametrize("name", ["gpt-oss", "Mistral Medium 3.5", "Gemma 4"])
@pytest.mark.parametrize("text", ["007", "None"])
def test_a_value_in_quotes_stays_text(name, text):
    chat, tool = chat_of(name), tool_with({"type": ["integer", "string", "null"]})
    [call] = chat.format.read(chat.decode(written(chat, text)[:-1]), "", [tool]).calls
    assert json.loads(call.arguments) == {"u": text}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Qwen3-Coder", "12\n</parameter>", "12"),
        ("Qwen3-Coder", "<parameter=days>", "</function>\n<function=other>\n<parameter=days>"),
        ("Qwen3-Coder", "<parameter=city>\n12\n</parameter>", '{"city": "12"}'),
        ("GLM-4.5", "12</arg_value>", "12"),
        ("GLM-4.5", "3</arg_value>", "3</arg_value> and hours=2"),
    ],
)
def test_a_call_with_an_open_argument_or_stray_text_is_malformed(name, old, new):
    call, tools = FAMILIES[name].call, [at.tool_schema(forecast)]
    reading = chat_of(name).format.read(call.replace(old, new), "", tools)
    assert reading.has_malformed_call and not reading.calls


def search(index: list, query: str, top_k: int) -> str:
    """Searches.

    Args:
        query: What to find.
    """
    return " ".join(text for text in index[:top_k] if query in text)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_partial_function_is_offered_without_the_arguments_that_it_binds(is_wrapped):
    tool = functools.partial(search, ["a"], top_k=2)
    function = at.tool_schema(functools.update_wrapper(tool, search) if is_wrapped else tool)
    assert function["function"]["name"] == "search"
    assert function["function"]["description"] == "Searches."
    assert function["function"]["parameters"] == {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What to find."}},
        "required": ["query"],
    }
    assert FunctionTool(tool).use({"query": "a"}).text == "a"
    assert FunctionTool(tool).use({"query": "a", "top_k": 9}).fault
    tool.__doc__ = "Finds a note."
    assert at.tool_schema(tool)["function"]["description"] == "Finds a note."
