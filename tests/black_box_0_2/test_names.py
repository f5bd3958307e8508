"""Every call and every attribute that 0.2.0 documents is still accepted."""

import inspect
import itertools
import pkgutil
import zlib

import pytest

import agent_trainer as at
from envs import base, libraries
from tests.black_box_0_2.mine import multiply
from tests.black_box_0_2.support import data

NAMES = data("names")
Parameter = inspect.Parameter


def faults_of_call(function, recorded, is_method):
    """Lists the ways in which a call that fits the recorded signature could now go wrong."""
    is_async = recorded.startswith("async ")
    if is_async != inspect.iscoroutinefunction(function):
        yield "it is no longer async" if is_async else "it has become async"
    old = inspect.signature(eval(f"lambda {recorded.removeprefix('async ')[1:-1]}: None"))
    new = inspect.signature(function)
    if is_method:
        new = new.replace(parameters=list(new.parameters.values())[1:])

    def names(signature, *kinds):
        return [name for name, one in signature.parameters.items() if one.kind in kinds]

    placed = names(old, Parameter.POSITIONAL_OR_KEYWORD)
    named = names(old, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    required = [name for name in named if old.parameters[name].default is Parameter.empty]
    if names(new, Parameter.POSITIONAL_OR_KEYWORD)[: len(placed)] != placed:
        yield f"its first parameters are not {placed}"
    for kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        if names(old, kind) and not names(new, kind):
            yield f"it takes no {kind.description} arguments"
    for given in (named, required):
        try:
            new.bind(**dict.fromkeys(given))
        except TypeError as error:
            yield f"a call with {given} fails: {error}"
    for name in set(named) - set(required):
        default = old.parameters[name].default
        if default is not ... and new.parameters.get(name, old.parameters[name]).default != default:
            yield f"the default of {name} is not {default!r}"


def has_attribute(owner, name):
    """Whether the class has it, declares it as a field, or sets it in a constructor."""
    for ancestor in owner.__mro__:
        constructor = getattr(ancestor.__init__, "__code__", None)
        if name in (*inspect.get_annotations(ancestor), *getattr(constructor, "co_names", ())):
            return True
    return hasattr(owner, name)


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_takes_what_it_took(name):
    thing, recorded = pkgutil.resolve_name(name), NAMES[name]
    attributes = recorded.get("attributes", "").split()
    faults = [f"{one} is gone" for one in attributes if not has_attribute(thing, one)]
    if "call" in recorded:
        faults += faults_of_call(thing, recorded["call"], is_method=False)
    for method, call in recorded.get("methods", {}).items():
        function = getattr(thing, method)
        found = faults_of_call(function, call, is_method=not inspect.ismethod(function))
        faults += [f"{method}: {fault}" for fault in found]
    assert not faults


def test_the_package_lists_its_names():
    ours = {name.partition(":")[2] for name in NAMES if name.startswith("agent_trainer:")}
    assert ours <= set(at.__all__) and isinstance(at.__version__, str)


def test_the_errors_can_be_caught_and_ours_are_hooks_like_a_users():
    assert all(issubclass(e, Exception) for e in (at.UserError, at.HookError, at.LimitReached))
    assert isinstance(at.Judge("Be kind.", "model"), at.RewardFactory)
    assert isinstance(at.McpServer("python server.py"), at.Toolbox)


def test_a_seed_depends_only_on_its_names():
    assert at.derive_seed(0, "rl", 1) == 4416378449336561652
    assert at.derive_seed(0, "rl", 1) != at.derive_seed(0, 1, "rl")


def test_a_tools_schema_comes_from_its_hints_and_its_docstring():
    schema = at.tool_schema(multiply)
    function = schema["function"]
    assert (schema["type"], function["name"]) == ("function", "multiply")
    assert function["description"] == "Multiplies."
    assert function["parameters"]["required"] == ["a", "b"]
    first = function["parameters"]["properties"]["a"]
    assert (first["type"], first["description"]) == ("integer", "A factor.")
    assert at.tool_schema(schema) == schema


def test_a_frozen_model_is_named_by_its_path_or_its_api():
    local = at.FrozenModelSettings.named("folder", max_reply_tokens=7)
    assert (local.path, local.backend, local.max_reply_tokens) == ("folder", "native", 7)
    url = "http://127.0.0.1:9/v1"
    spelt = at.FrozenModelSettings(path="big", backend="api", base_url=url)
    assert at.FrozenModelSettings.named(f"big@{url}") == spelt


def test_the_helpers_of_an_adapter():
    assert base.reply("Hm.", "Up") == "<think>Hm.</think><answer>Up</answer>"
    assert libraries.without_reasoning("<think>Secret.</think> [4] ") == "[4]"
    assert libraries.require("zlib", "mine") is zlib
    with pytest.raises(ModuleNotFoundError, match="mine"):
        libraries.require("a_library_that_is_absent", "mine")
    base.check_count("size", 2, 2)
    for wrong in (1, 2.5, "2"):
        with pytest.raises(ValueError, match="size"):
            base.check_count("size", wrong, 2)


def test_an_adapters_problems_stay_in_their_split():
    assert [base.wanted_split(one) for one in (None, {"split": "eval"})] == ["train", "eval"]
    assert [n for n in range(11) if base.split_of_digest(n) == "eval"] == [0, 5, 10]
    drawn = [
        base.draw_in_split(itertools.count().__next__, str, {"split": split})
        for split in ("train", "eval")
    ]
    assert drawn == [(0, "f4dbdf21"), (6, "1db87a14")]
