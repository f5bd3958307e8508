"""The reply format: `<think>…</think><answer>…</answer>`."""

from agent_trainer.chat.syntaxes import THINK

DEFAULT_SYSTEM_PROMPT = (
    "Think inside <think> and </think>, then give your action inside <answer> and </answer>."
)
_MIN_THINK_CHARACTERS = 10


def split_thinking(reply: str, prompt: str) -> tuple[str, str]:
    """A reply up to its last `</think>`, and what follows. The prompt may have opened the block."""
    thinking, _, rest = with_opening_tag(reply, prompt).rpartition("</think>")
    return thinking, rest


def with_opening_tag(reply: str, prompt: str) -> str:
    """The reply, after the `<think>` with which some chat templates end the prompt."""
    return THINK.open + reply if THINK.is_open_after(prompt) else reply


def parse_action(reply: str, require_think: bool, prompt: str = "") -> str | None:
    """The one answer after the thinking, or None for a malformed reply."""
    thinking, rest = split_thinking(reply, prompt)
    if "<think>" in rest or (require_think and "<think>" not in thinking):
        return None
    if rest.count("<answer>") != 1 or rest.count("</answer>") != 1:
        return None
    action, closed, _ = rest.partition("<answer>")[2].partition("</answer>")
    return (action.strip() or None) if closed else None


def thinks_too_little(reply: str) -> bool:
    """Whether a reply with a valid action has too little reasoning. No think block means none."""
    thinking = reply.rpartition("</think>")[0]
    return len(thinking.replace("<think>", "", 1).strip()) < _MIN_THINK_CHARACTERS


def with_action(reply: str, action: str) -> str:
    """The same thinking, followed by another answer."""
    return f"{reply.rpartition('<answer>')[0]}<answer>{action}</answer>"


def bare_reply(action: str) -> str:
    return f"<think></think><answer>{action}</answer>"
