"""Reads conversations in the layouts of OpenAI, ShareGPT, Alpaca and TRL."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from agent_trainer.chat.formats import REASONING_FIELDS
from agent_trainer.chat.messages import Message, parsed_json, read_messages
from agent_trainer.errors import UserError
from envs.findings import Findings
from envs.tables import is_from_arrow, read_rows, without_padding

Json = dict[str, Any]

_LISTS = ("messages", "conversations", "conversation")
_ALPACA = ("instruction", "input", "output", "history")
_PAIR = ("prompt", "completion")
_TOOLS = ("tools", "functions")
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "observation": "tool",
    "function": "tool",
}
_OF_ANY_MESSAGE = ("role", "from", "content", "value")
_OF_A_ROLE = {
    "assistant": ("tool_calls", "function_call", "weight", *REASONING_FIELDS),
    "tool": ("tool_call_id", "name"),  # The matching call already has the tool's name.
}


@dataclass(frozen=True)
class Conversation:
    place: str
    messages: list[Message]
    tools: list[Any]
    reasoning: dict[int, str]  # By the index of its message.
    untrained: frozenset[int]  # The replies that have a weight of 0.


@lru_cache(maxsize=1)
def read_conversations(data: str) -> list[Conversation]:
    findings, is_padded, conversations = Findings(data), is_from_arrow(data), []
    try:
        for place, row in read_rows(data, None, "train", _is_header):
            try:
                conversation = _read(place, without_padding(row) if is_padded else row, findings)
            except ValueError as error:
                raise ValueError(f"{place} {error}") from error
            conversations.append(conversation)
    except ValueError as error:
        raise UserError(f"warm_start.data: {error}") from error
    if not conversations:
        raise UserError(f"warm_start.data: {data} holds no conversation")
    findings.report()
    return conversations


def _is_header(names: Collection[str]) -> bool:
    return any(name in names for name in (*_LISTS, "instruction", "completion"))


def _read(place: str, row: Json, findings: Findings) -> Conversation:
    listed, read = _listed(row)
    given = _with_calls_joined([_standard(message, findings) for message in listed])
    if row.get("system") and not (given and given[0]["role"] == "system"):
        given.insert(0, {"role": "system", "content": row["system"]})
    if given and given[0]["content"] == row.get("system"):
        read += ("system",)
    tools = next((name for name in _TOOLS if row.get(name)), None)
    findings.note_unread(row, (*read, tools))

    messages = read_messages(given) if given else []
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    untrained = frozenset(index for index in replies if given[index].get("weight") == 0)
    last = max(set(replies) - untrained, default=0)  # Nothing is learnt from what follows.
    if last == 0 or not messages[last].text.strip():
        raise ValueError("has no reply of the assistant to a prompt: add one, or remove it")
    reasoning = {
        index: thought
        for index in replies
        for name in reversed(REASONING_FIELDS)
        if (thought := given[index].get(name, "").strip())
    }
    schemas = _schemas(row[tools]) if tools else []
    return Conversation(place, messages[: last + 1], schemas, reasoning, untrained)


def _listed(row: Json) -> tuple[list[Json], tuple[str, ...]]:
    """The row's messages, and the columns that they come from."""
    if name := next((name for name in _LISTS if row.get(name) not in (None, "")), None):
        listed, read = _unwritten(row[name]), tuple[str, ...]([name])
    elif "instruction" in row and "output" in row:
        listed, read = _from_alpaca(row), _ALPACA
    elif all(name in row for name in _PAIR):
        listed = [*_said("user", row["prompt"]), *_said("assistant", row["completion"])]
        read = _PAIR
    else:
        listed, read = None, ()
    if not isinstance(listed, list) or not all(isinstance(one, dict) for one in listed):
        raise ValueError(
            'needs "messages": a list of objects with "role" and "content". It may also have '
            '"instruction" and "output", or "prompt" and "completion"'
        )
    return listed, read


def _from_alpaca(row: Json) -> list[Json]:
    history = _unwritten(row.get("history") or [])
    if not isinstance(history, list) or not all(_is_pair(pair) for pair in history):
        raise ValueError('has a "history" that is not a list of [question, answer] pairs')
    parts = [row["instruction"], row.get("input")]
    question = "\n\n".join(str(part) for part in parts if part not in (None, ""))
    if not question.strip():
        raise ValueError('has no "instruction": fill it in, or remove the row')
    return [
        {"role": role, "content": text}
        for pair in [*history, [question, row["output"]]]
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2


def _said(role: str, given: Any) -> list[Any]:
    return given if isinstance(given, list) else [{"role": role, "content": given}]


def _standard(message: Json, findings: Findings) -> Json:
    """Converts a message to OpenAI's form. `_with_calls_joined` deals with `function_call`."""
    message = {name.lower(): value for name, value in message.items() if value is not None}
    role = str(message.get("role", message.get("from"))).lower()
    role, content = _ROLES.get(role, role), message.get("content", message.get("value"))
    read = (*_OF_ANY_MESSAGE, *_OF_A_ROLE.get(role, ()))
    findings.note_unread(
        {f"a message's {name}": value for name, value in message.items() if name not in read}, ()
    )
    if role == "function_call":
        return {"role": role, "content": None, "tool_calls": _calls(content)}
    message = {name: value for name, value in message.items() if name in read}
    if message.get("weight", 1) not in (0, 1):
        raise ValueError(f"has a reply with the weight {message['weight']!r:.40}: give 0 or 1")
    if wrong := [name for name in REASONING_FIELDS if not isinstance(message.get(name, ""), str)]:
        raise ValueError(f"has a reply whose {wrong[0]} is not text")
    if calls := message.get("tool_calls") or message.get("function_call"):
        message["tool_calls"] = _calls(calls)
    is_data = type(content) in (int, float) or (role == "tool" and isinstance(content, dict))
    content = json.dumps(content, ensure_ascii=False) if is_data else content
    return message | {"role": role, "content": content}


def _with_calls_joined(messages: list[Json]) -> list[Json]:
    """Appends each ShareGPT `function_call` to the reply before it, or else makes it a reply."""
    joined: list[Json] = []
    for message in messages:
        if message["role"] != "function_call":
            joined.append(message)
        elif joined and joined[-1]["role"] == "assistant":
            joined[-1]["tool_calls"] = [
                *(joined[-1].get("tool_calls") or ()),
                *message["tool_calls"],
            ]
        else:
            joined.append(message | {"role": "assistant"})
    return joined


def _calls(given: Any) -> list[Json]:
    calls = _objects(given, "a tool call", '{"name": "add", "arguments": {"a": 1}}')
    return [call if "function" in call else {"function": _function(call)} for call in calls]


def _function(call: Json) -> Json:
    arguments = call.get("arguments", call.get("parameters"))
    return {"name": call.get("name"), "arguments": arguments or {}}


def _schemas(given: Any) -> list[Json]:
    tools = _objects(given, "tools", '[{"name": "add", "description": "…", "parameters": {…}}]')
    return [
        tool if "function" in tool else {"type": "function", "function": tool} for tool in tools
    ]


def _objects(given: Any, what: str, example: str) -> list[Json]:
    """Reads one object or a list of them as a list of dicts. Any part may be JSON text."""
    value = _unwritten(given)
    objects = list(map(_unwritten, value)) if isinstance(value, list) else [value]
    if not all(isinstance(one, dict) for one in objects):
        raise ValueError(f"has {given!r:.60} as {what}: write JSON, as in {example}")
    return objects


def _unwritten(value: Any) -> Any:
    return parsed_json(value) if isinstance(value, str) else value
