"""OpenAI's response objects, whole and streamed."""

import json
import secrets
import time
from dataclasses import dataclass, field, replace
from typing import Any

from agent_trainer.chat.messages import Reading
from agent_trainer.chat.reply import Reply
from agent_trainer.chat.template import Chat

Json = dict[str, Any]


@dataclass
class Shapes:
    """Builds the response to one chat or text completion request, whole or as stream events."""

    chat: Chat
    model: str
    is_chat: bool
    tools: list[Json] | None  # None if calls are left as text.
    wants_logprobs: bool
    prompt: str
    prompt_tokens: int
    extras: Json  # Non-standard fields to add to the response.
    _id: str = field(default_factory=lambda: secrets.token_hex(12))
    # The number of characters sent of each reply, or None once it has ended.
    _sent: dict[int, int | None] = field(default_factory=dict)

    def whole(self, replies: list[Reply]) -> Json:
        choices = [
            self._choice(index, reply, self._read(reply), "message")
            for index, reply in enumerate(replies)
        ]
        return self._envelope("chat.completion", choices) | {"usage": self._usage(replies)}

    def events(self, replies: list[Reply]) -> str:
        """Stream events for the unsent text. Text that may hold tool calls waits until it ends."""
        choices = []
        for index, reply in enumerate(replies):
            sent = self._sent.get(index, 0)
            if sent is not None and (reply.finish_reason or self.tools is None):
                reading = self._read(reply)
                unsent = replace(reading, content=reading.content[sent:])
                choices.append(self._choice(index, reply, unsent, "delta"))
                self._sent[index] = None if reply.finish_reason else sent + len(unsent.content)
        return "".join(event(self._envelope("chat.completion.chunk", [one])) for one in choices)

    def last_events(self, replies: list[Reply], with_usage: bool) -> str:
        usage = self._envelope("chat.completion.chunk", []) | {"usage": self._usage(replies)}
        return (event(usage) if with_usage else "") + "data: [DONE]\n\n"

    def _read(self, reply: Reply) -> Reading:
        if not self.is_chat or not reply.ids:  # A text completion, or text from the gateway.
            return Reading(reply.text)
        form, ended = self.chat.format, bool(reply.finish_reason)
        reading = form.read(reply.text, self.prompt, self.tools, ended)
        if reply.grammar:  # Its caller parses the content, so an empty reasoning block must go.
            return replace(reading, content=form.parts(reading.content, self.prompt, ended)[1])
        return reading

    def _choice(self, index: int, reply: Reply, reading: Reading, key: str) -> Json:
        choice: Json = {"index": index, "finish_reason": reply.finish_reason, "logprobs": None}
        if self.wants_logprobs and reply.finish_reason:
            choice["logprobs"] = self._logprobs(reply)
        if not self.is_chat:
            return choice | {"text": reading.content}
        message = reading.message()
        if index in self._sent:  # Clients would concatenate a repeated role.
            del message["role"]
        if calls := message.get("tool_calls"):
            choice["finish_reason"] = "length" if reply.finish_reason == "length" else "tool_calls"
            message["content"] = message["content"] or None
            for number, call in enumerate(calls if key == "delta" else ()):
                call["index"] = number
        return choice | {key: message}

    def _logprobs(self, reply: Reply) -> Json:
        tokens = [self.chat.decode((token,)) for token in reply.ids]
        if not self.is_chat:
            return {"tokens": tokens, "token_logprobs": reply.logprobs}
        pairs = zip(tokens, reply.logprobs, strict=True)
        return {"content": [{"token": t, "logprob": p, "top_logprobs": []} for t, p in pairs]}

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": f"{'chatcmpl' if self.is_chat else 'cmpl'}-{self._id}",
            "object": kind if self.is_chat else "text_completion",
            "created": int(time.time()),
            "model": self.model,
            "choices": choices,
            **self.extras,
        }

    def _usage(self, replies: list[Reply]) -> Json:
        count = sum(len(reply.ids) for reply in replies)
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": count,
            "total_tokens": self.prompt_tokens + count,
        }


def event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"
