"""A reply that was not sampled, such as a teacher's, as the model itself would have written it."""

import re
from collections.abc import Sequence
from typing import Any

from agent_trainer.chat.formats import REASONING_FIELDS, ReplyFormat
from agent_trainer.chat.messages import Function, parsed_json
from agent_trainer.chat.renderer import ANY_QUESTION, ANY_REPLY, REPLY, Json, Renderer
from agent_trainer.chat.syntaxes import THINK, Reasoning
from agent_trainer.errors import UserError

_THOUGHT = "\ufdd0thought\ufdd0"


def write_reply(
    renderer: Renderer, form: ReplyFormat, content: str, calls: Sequence[Function], prompt: str
) -> str:
    """The reply in the model's own syntax, as escaped text without a stop token.

    `content` has any reasoning inside `<think>` tags.
    """
    head, rest = _reasoning_first(renderer, form.reasoning, content, prompt)
    if not (calls or form.reasoning.framing or form.response_template):
        return form.gap + head + renderer.escape(rest)
    rest = renderer.escape(rest.strip())
    if calls:
        body = _with_calls(renderer, form, calls, bool(rest))
    else:
        body = _plain(renderer, form.reasoning)
    if form.reasoning.is_off_after(prompt):
        body = form.reasoning.without_empty_block(body).lstrip()
    elif head:
        body = form.reasoning.without_empty_block(body)
    # Some templates leave out the text beside a call. It is kept if the call can still be read.
    for written in [body.replace(REPLY, rest)] if REPLY in body else [rest + body, body]:
        read = form.read(renderer.piece(head + written).text, prompt, ()).calls
        if not calls or [call.name for call in read] == [call.name for call in calls]:
            return head + written
    raise UserError(
        f"the chat template cannot write a reply that calls {', '.join(c.name for c in calls)}: "
        "give each call a message of its own, and each tool a plain name"
    )


def reasoning_block(renderer: Renderer, reasoning: Reasoning, thought: str) -> str:
    """A thought in `<think>` tags, with the white space that the template puts around one."""
    probe = ANY_REPLY | dict.fromkeys(REASONING_FIELDS, _THOUGHT)
    written = renderer.apply([ANY_QUESTION, probe], to_reply=False)
    opening, closing = re.escape(reasoning.open), re.escape(reasoning.close)
    found = re.search(rf"{opening}(\s*){_THOUGHT}(\s*){closing}(\s*)", written)
    before, after, gap = found.groups() if found else ("\n", "\n", "\n\n")
    return f"{THINK.open}{before}{thought}{after}{THINK.close}{gap}"


def reply_of(
    renderer: Renderer, reasoning: Reasoning, messages: Sequence[Json], tools: Any = None
) -> str:
    """What the template writes for these messages, the first of which is the assistant's."""
    header = reasoning.without_block(renderer.apply([ANY_QUESTION], tools))
    whole = renderer.apply([ANY_QUESTION, *messages], tools, to_reply=False)
    while not whole.startswith(header):  # A template may space a prompt and a history differently.
        header = header[:-1]
    return whole.removeprefix(header)


def gap_before_reply(renderer: Renderer, reasoning: Reasoning) -> str:
    """The space, if any, that the template or the tokenizer puts at the start of a reply."""
    header = reasoning.without_block(renderer.apply([ANY_QUESTION]))
    start = _plain(renderer, reasoning).removesuffix(REPLY)
    before, whole = renderer.piece(header).ids, renderer.piece(f"{header}{start}a").ids
    return " " if renderer.decode(whole[len(before) :]) == " a" else ""


def _reasoning_first(
    renderer: Renderer, reasoning: Reasoning, content: str, prompt: str
) -> tuple[str, str]:
    """Splits `content` into its reasoning, in the model's own markers, and the rest.

    An opening marker that the prompt has already written is left out.
    """
    if content.lstrip().startswith(THINK.open):
        content = content.lstrip()
    thought, closed, rest = content.removeprefix(THINK.open).partition(THINK.close)
    ending = reasoning.close + reasoning.resume
    if reasoning.is_open_after(prompt):
        if closed:
            return renderer.escape(thought.lstrip("\n")) + ending, rest
        return ("\n" if prompt.endswith("\n") else "") + ending, content
    if closed and content.startswith(THINK.open) and not reasoning.is_off_after(prompt):
        return reasoning.open + renderer.escape(thought) + ending, rest
    return "", content


def _plain(renderer: Renderer, reasoning: Reasoning) -> str:
    return reply_of(renderer, reasoning, [ANY_REPLY]).partition(REPLY)[0] + REPLY


def _with_calls(
    renderer: Renderer, form: ReplyFormat, calls: Sequence[Function], has_content: bool
) -> str:
    given = []
    for call in calls:
        if not isinstance(arguments := parsed_json(str(call.arguments)), dict):
            raise UserError(
                f"the chat template cannot write the call of {call.name} with the arguments "
                f"{call.arguments!r:.80}: give them as a JSON object"
            )
        given.append((call, renderer.escape(arguments)))
    messages = renderer.exchange(REPLY if has_content else "", given, ["x"] * len(calls))
    return reply_of(renderer, form.reasoning, messages).partition(form.call_end)[0]
