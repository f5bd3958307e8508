import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_trainer.rollout.reply_format import parse_action


@pytest.mark.parametrize(
    ("reply", "strict", "lenient"),
    [
        ("<think>a</think>\n<answer> Left </answer>", "Left", "Left"),
        ("<think>not <answer>Up</answer></think><answer>Left</answer>", "Left", "Left"),
        ("<answer>Left</answer>", None, "Left"),
        ("<think>cut off at <answer>Up</answer>", None, None),
        ("<think></think><answer>Left", None, None),
        ("<think></think><answer> </answer>", None, None),
        ("<think></think></answer>Up<answer>", None, None),
        ("<think></think><answer>Up</answer><answer>Left</answer>", None, None),
    ],
)
def test_only_one_answer_after_the_thinking_counts(reply, strict, lenient):
    assert (parse_action(reply, True), parse_action(reply, False)) == (strict, lenient)


def test_the_template_may_open_the_think_block():
    assert parse_action("hm</think><answer>Up</answer>", True, "assistant\n<think>\n") == "Up"
    assert parse_action("<answer>Up</answer>", False, "assistant\n<think>\n") is None


@given(st.lists(st.sampled_from(["<think>", "</think>", "<answer>", "</answer>", "Up", " "])))
def test_an_action_never_holds_a_tag(parts):
    assert "<" not in (parse_action("".join(parts), False) or "")
